"""Local copies as a user meets them: real kills, the commands, and both languages."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from checkpoints import training_state
from jobs import BIN, ROOT, launch

TEXT = ROOT / "examples/train.cpp"


def relight(*words, status=0):
    done = subprocess.run([BIN / "relight", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def flags_for(run, steps):
    flags = ["--dir", run, "--data", TEXT, "--steps", steps, "--save-every", 0, "--streams", 4]
    return [*flags, "--local-every", 1, "--local-dir", run.parent / "node's memory", "--lenient"]


def kill_after_step(run, command, step):
    """Kills rank 0, whose claim has its process id."""
    with subprocess.Popen([str(word) for word in command], stderr=subprocess.PIPE) as job:
        trace = run.parent / "trace/rank-0.txt"
        while not trace.exists() or f"\n{step} " not in trace.read_text():
            assert job.poll() is None, job.stderr.read()
            time.sleep(0.005)
        (claim,) = run.glob(".writer-*")
        os.kill(int(claim.name.split("-")[2]), signal.SIGKILL)
        job.communicate()


@pytest.fixture
def run(tmp_path):
    """That of a job on two ranks which saved step 20, and was killed soon after step 30."""
    run = tmp_path / "my run"
    assert launch(2, "relight-train", *flags_for(run, 20)).returncode == 0
    command = [ROOT / "scripts/mpirun-local", 2, BIN / "relight-train", *flags_for(run, 10**9)]
    kill_after_step(run, [*command, "--trace", tmp_path / "trace"], 30)
    return run


def go_on(run, ranks=2):
    steps = int((run.parent / "trace/rank-0.txt").read_text().split("\n")[-2].split()[0]) + 4
    job = launch(ranks, "relight-train", *flags_for(run, steps))
    assert job.returncode == 0, job.stderr
    assert not list((run.parent / "node's memory").iterdir())
    events = json.loads(relight("log", "--json", run))["events"]
    return [event for event in events if event["event"] == "start"][-1], job.stderr


def test_a_killed_job_goes_on_from_its_copy_on_other_ranks(run, tmp_path):
    start, told = go_on(run, ranks=3)
    assert start["local"] and start["step"] > 20 and "from its local copy, exactly" in told
    go_on(tmp_path / "calm", ranks=1)
    relight("diff", run, tmp_path / "calm", "--only", "model", "--only", "optimizer")
    lines = relight("log", run).splitlines()
    assert lines[-6].startswith("Where the time went")
    kinds = ["training that was kept", "work done twice", "saving", "restarting", "waiting"]
    assert all(kind in line for kind, line in zip(kinds, lines[-5:], strict=True))


def test_a_drained_copy_is_the_file_that_a_save_would_have_made(run, tmp_path):
    shutil.copytree(run, tmp_path / "duplicate")
    assert "no local copies" in relight("drain", tmp_path / "duplicate")
    assert "no host has answered" in relight("drain", run, "--", "false", status=3)
    drained = json.loads(relight("drain", "--json", run, "--", "env"))
    assert not list((tmp_path / "node's memory").iterdir())
    relight("verify", drained["path"])
    job = launch(2, "relight-train", *flags_for(tmp_path / "calm", drained["step"]))
    assert job.returncode == 0, job.stderr
    assert training_state(drained["path"]) == training_state(tmp_path / "calm/last.h5")
    start, _ = go_on(run)
    assert start["step"] == drained["step"] > 20 and "local" not in start


def test_draining_a_moved_run_spares_the_one_that_has_taken_its_place(run, tmp_path):
    moved = run.rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "trace")
    command = [BIN / "relight-train", *flags_for(run, 10**9), "--trace", tmp_path / "trace"]
    kill_after_step(run, command, 30)
    relight("drain", moved)
    assert go_on(run, ranks=1)[0]["local"]


def test_a_rollback_makes_the_copies_void(run):
    relight("rollback", run, "--to", 20)
    start, told = go_on(run)
    assert start["step"] == 20 and "has been rolled back" in told


PYTHON_JOB = """
import os, signal, sys, time
import torch, torch.distributed as dist
import relight

if "TORCHELASTIC_RUN_ID" in os.environ:
    dist.init_process_group("gloo")
weights = torch.zeros(3_000_000)
local = relight.Local(every=1, directory=f"{sys.argv[1]}/host-{relight.rank()}")
run = relight.Run(f"{sys.argv[1]}/run", save_every="auto", local=local, background=True)
report = run.track(weights=weights).resume(world="lenient")
assert bool((weights == run.step).all())
if report.resumed:
    assert report.local and report.step > 1, report
    sys.exit(run.finish())
while run.step < 10:
    weights += 1
    run.end_step()
    time.sleep(0.2)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_python_goes_on_without_a_host(tmp_path, launcher):
    Path(script := tmp_path / "job.py").write_text(PYTHON_JOB)
    python = [sys.executable] if launcher == "mpirun" else []
    command = [ROOT / f"scripts/{launcher}-local", "2", *python, script, tmp_path]
    killed = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "save_every=auto: saving every" in killed.stderr, killed.stderr
    shutil.rmtree(tmp_path / "host-1")
    subprocess.run([sys.executable, script, tmp_path], check=True, timeout=120)
    assert not list((tmp_path / "host-0").iterdir())
