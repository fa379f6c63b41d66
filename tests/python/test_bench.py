"""relight-bench and the planning benchmark, at sizes that say nothing about speed."""

import csv
import json
import subprocess
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

import relight
from jobs import BIN, launch


@pytest.fixture
def bench(tmp_path):
    def run(ranks, *flags, status=0):
        job = launch(ranks, "relight-bench", "--dir", tmp_path / "my: scratch", *flags)
        assert job.returncode == status, job.stderr
        assert not list(tmp_path.glob("my: scratch/*"))
        return job

    return run


def test_a_sweep_gives_every_format_and_settings_that_a_shell_takes(bench, tmp_path):
    outputs = [f"--{flag}={tmp_path}/out.{flag}" for flag in ("json", "csv", "plot")]
    sweep = ["--io", "direct,collective", "--alignment", "64KiB,1MiB", "--threads", "2"]
    odd = '<it\'s "odd" & $HOME>'
    sweep += ["--hint", f"note={odd}", "--hint", "striping_factor=2"]
    cases = "save,cold_load,warm_load,stall,overlapped_stall,end_step"
    table = bench(2, "--scale", 0.002, "--rounds", 2, "--cases", cases, *sweep, *outputs).stdout

    report = json.loads((tmp_path / "out.json").read_text())
    saves = {row["contender"]: row for row in report["results"] if row["case"] == "save"}
    assert len([name for name in saves if name.startswith("relight")]) == 4
    assert "raw buffered" in saves
    assert (
        "write"
        in saves["relight direct alignment=64KiB threads=2 striping_factor=2"]["phase_seconds"]
    )
    assert {row["case"] for row in report["results"]} == {"first_save", *cases.split(",")}
    assert all(len(row["seconds"]) == 2 for row in report["results"])
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2 * len(report["results"]) and any(odd in row["contender"] for row in rows)
    assert odd in "".join(ElementTree.parse(tmp_path / "out.plot").getroot().itertext())
    assert table.splitlines()[-len(report["best"]) :] == report["best"]

    bench(1, "--scale", 0.002, "--io", "collective", "--hint", f"note={odd}", *outputs)
    script = [*json.loads((tmp_path / "out.json").read_text())["best"], 'echo "$RELIGHT_HINTS"']
    shell = subprocess.run(["sh", "-c", "\n".join(script)], capture_output=True, text=True)
    assert shell.stdout == f"note={odd}\n"


@pytest.mark.parametrize(
    ("workload", "shards"), [("llama-70b", "columns"), ("small", "replicated")]
)
def test_a_file_from_other_ranks_is_verified(bench, tmp_path, workload, shards):
    flags = ["--workload", workload, "--scale", 0.00001 if "llama" in workload else 0.01]
    kept = tmp_path / "kept.h5"
    bench(3, *flags, "--keep", kept, "--tensors", tmp_path / "tensors.json")
    with h5py.File(kept) as file:
        for spec in json.loads((tmp_path / "tensors.json").read_text()):
            assert list(file["state/state"][spec["name"]].shape) == spec["shape"]
    flags += ["--shards", shards, "--rounds", 1, "--io", "auto"]
    assert "other file" in bench(2, *flags, "--also-load", kept).stdout


def test_the_workload_of_a_checkpoint_and_the_calls_of_its_ranks(bench, tmp_path):
    tied = np.zeros((9, 3), np.int8)
    arrays = {"a/b": np.zeros((4096, 1024), np.float64), "tied": tied, "twin": tied}
    arrays |= {"scalar": np.zeros((), np.complex128), "empty": np.zeros(0), "on": np.ones(1, bool)}
    relight.save(tmp_path / "model.h5", {"model": arrays})
    flags = ["--rounds", 1, "--io", "direct", "--against", "hdf5", "--json", tmp_path / "out"]
    bench(2, "--like", tmp_path / "model.h5", *flags)
    report = json.loads((tmp_path / "out").read_text())
    assert (report["tensors"], report["bytes"]) == (4, (32 << 20) + 27 + 16 + 1)
    (load,) = (row for row in report["results"] if row["case"] == "warm_load")
    assert 4 <= load["calls_per_rank"] < load["calls_per_host"] <= 2 * load["calls_per_rank"]
    assert "none.h5" in bench(2, "--like", tmp_path / "none.h5", status=1).stderr


def test_fio_and_plain_hdf5_take_their_turns(tmp_path):
    flags = ["--dir", tmp_path, "--scale", 0.002, "--rounds", 1, "--io", "auto"]
    job = launch(2, "relight-bench", *flags, "--against", "fio,hdf5", "--cases", "save")
    assert "fio on one host" in job.stdout and "plain HDF5 collective" in job.stdout, job.stderr


def test_mistakes_get_a_message(bench):
    assert "--alignment" in bench(1, "--alignment", "big", status=2).stderr
    assert "power of two" in bench(2, "--alignment", "5000", status=1).stderr
    assert "--scale" in bench(1, "--workload", "llama-70b", "--scale", 100, status=1).stderr


def plan(ranks, layout):
    command = [BIN / "planning-bench", str(ranks), layout]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("shards", ["rows", "columns", "replicated"])
def test_many_ranks_move_each_byte_once_in_large_calls(shards):
    few, many = plan(8, shards), plan(64, shards)
    for calls in (many["writes"], many["reads"]):
        assert 0 <= calls["bytes"] - many["tensor_bytes"] < 64 * 50_000
        assert calls["median_bytes"] >= 256 << 10
        # Half of the ranks are aggregators.
        assert calls["busiest_rank_bytes"] < 1.5 * calls["bytes"] / (
            32 if shards == "columns" else 64
        )
    for phase in many["planning"]:
        before, after = (one["planning"][phase]["rank_0"]["message_bytes"] for one in (few, many))
        # Rank 0 lists each rank's row in the file.
        assert after < 3 * before + 64 * 256


def test_a_rank_pays_for_its_own_experts_and_all_stages_write_at_once():
    few, many = plan(256, "experts"), plan(1024, "experts")
    assert few["most_tensors_of_a_rank"] == many["most_tensors_of_a_rank"]
    for phase, ranks in many["planning"].items():
        growth = ranks["others"]["memory_bytes"] - few["planning"][phase]["others"]["memory_bytes"]
        assert growth < 100 * (many["tensors"] - few["tensors"])
    for calls in (many["writes"], many["reads"]):
        assert 0 <= calls["bytes"] - many["tensor_bytes"] < 1024 * 50_000
        assert calls["fewest_stages_in_a_round"] == 16
