"""What relight-train records about its starts, and its config and tuning flags."""

import ctypes
import json
import re
import socket
import subprocess

import h5py
import torch

from jobs import BIN, ROOT, launch

TEXT = ROOT / "examples/train.cpp"


def linked_hdf5_version():
    """h5py's wheel brings an HDF5 of its own."""
    linked = subprocess.check_output(["ldd", BIN / "relight-train"], text=True)
    library = ctypes.CDLL(re.search(r"libhdf5\S* => (\S+)", linked)[1])
    parts = [ctypes.c_uint() for _ in range(3)]
    library.H5get_libversion(*map(ctypes.byref, parts))
    return ".".join(str(part.value) for part in parts)


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


def test_each_start_and_save_is_recorded_and_no_other_variable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = tmp_path / "my config.json"
    config.write_bytes((ROOT / "examples/gpt.json").read_bytes())
    git("init", "--quiet", "--initial-branch", "experiment")
    git("add", ".")
    git("commit", "--quiet", "--message", "start")

    flags = ["--dir", "run", "--data", TEXT, "--config", config.name, "model.layers=1"]
    env = {"SLURM_RESTART_COUNT": "2", "API_KEY": "secret-1"}
    launcher = [ROOT / "scripts/mpirun-local", "2", "-x", "TOKEN=secret-2", BIN / "relight-train"]
    subprocess.run([*launcher, *flags, "--steps", "1"], check=True)
    config.write_text(config.read_text() + "// changed")
    second = launch(2, "relight-train", *flags, "optim.lr=3e-4", "--steps", 2, env=env)
    assert "the config has changed: optim.lr" in second.stderr

    lines = (tmp_path / "run/events.jsonl").read_text().splitlines()
    first, save, _, again, _, _ = map(json.loads, lines)
    assert (first["resumed"], again["resumed"], again["step"]) == (False, True, 1)
    assert first["command"] == [str(word) for word in [launcher[-1], *flags, "--steps", "1"]]
    assert "TOKEN=..." in first["launch_command"] and "model.layers=1" in first["launch_command"]
    assert (first["working_directory"], first["host"]) == (str(tmp_path), socket.gethostname())
    assert first["config_path"] == str(config)
    assert again["overrides"] == ["model.layers=1", "optim.lr=3e-4"]
    commit = git("rev-parse", "HEAD")
    assert first["git"] == {"commit": commit, "branch": "experiment", "dirty": False}
    assert again["git"]["dirty"] and again["slurm"] == {"SLURM_RESTART_COUNT": "2"}
    assert torch.__version__.startswith(first["libraries"]["torch"])
    assert linked_hdf5_version() in first["libraries"]["hdf5"]
    assert "MPI" in first["libraries"]["mpi"] and first["time"].endswith("Z")
    assert 0 < sum(save["phase_seconds"].values()) <= save["seconds"]
    assert not [path for path in (tmp_path / "run").iterdir() if b"secret-" in path.read_bytes()]

    with h5py.File(tmp_path / "run/last.h5") as file:
        stored = json.loads(file["meta/config"][()])
        assert json.loads(file["meta/provenance"][()])["git"] == again["git"]
    assert stored["resolved"] == json.loads((tmp_path / "run/config.json").read_text())
    assert (stored["architecture"], stored["model"]["layers"]) == ("gpt", 1)
    assert stored["resolved"]["optim"] == {"lr": 3e-4}


def test_a_tuning_trial_and_a_job_without_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--data", TEXT, "--steps", 2, "--save-every", 2]
    unsaved = launch(1, "relight-train", *flags)
    assert unsaved.returncode == 0 and not list(tmp_path.iterdir())

    flags += [
        "--st_checkpoint_dir",
        "trial",
        "--trial_id",
        7,
        "--config",
        ROOT / "examples/gpt.json",
    ]
    launch(1, "relight-train", *flags, "--steps", 1)
    resumed = launch(1, "relight-train", *flags)
    assert "relight: trial 7: resumed step 1" in resumed.stderr
    assert "validation loss" in resumed.stdout and resumed.stdout == unsaved.stdout

    refused = launch(1, "relight-train", *flags, "optim.rate=1")
    assert refused.returncode == 1 and "no 'optim.rate'" in refused.stderr
