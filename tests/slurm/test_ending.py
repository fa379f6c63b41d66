"""What must not be requeued, or not for ever."""

import subprocess
from pathlib import Path

import pytest

from cluster import FOREVER, Job, call, sbatch


def submit(script):
    Path("job.sbatch").write_text(f"#!/bin/bash\n#SBATCH --open-mode=append\n{script}\n")
    return Job(sbatch("job.sbatch"))


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_a_cancelled_job_stays_cancelled(train, launcher):
    job = train(launcher)
    job.wait_for_launch(1)
    call("scancel", job.id)
    assert job.outcome() == ("CANCELLED", 0)
    assert "not requeueing" in job.log()


def test_an_array_task_leaves_its_sibling_alone(train):
    array = train("array", options=["--array=1-2", "--ntasks-per-node=1"])
    first, last = (Job(f"{array.id}_{seed}", array.run / f"seed-{seed}") for seed in (1, 2))
    first.wait_for_launch(1)
    last.wait_for_launch(1)
    assert last.status()["slurm_job_id"] == array.id
    last.signal()
    last.wait_for_launch(2)
    assert first.stop() == ("COMPLETED", 0)
    assert last.stop() == ("COMPLETED", 1)


def test_jobs_that_get_nowhere_stop(train):
    """They share a test in order to wait for their restarts together."""
    crashing = train("srun", "--data", "absent.txt", options=["--nodes=1"])

    Path("old").mkdir()
    Path("old/status.json").write_text(
        '{"launch":"9f3a0c1d2e4b5a67","reason":"finished","slurm_job_id":"","state":"done",'
        '"step":120,"time":1790000000.5,"version":1}\n'
    )
    silent = submit("exec relight-requeue --dir old --max-restarts=1 -- true")

    # The launcher hides each crash. The first two come after a save, and so do not count.
    Path("launcher").write_text(
        "step=$((${SLURM_RESTART_COUNT:-0} < 2 ? ${SLURM_RESTART_COUNT:-0} + 1 : 2))\n"
        """printf '{"launch":"%016x","state":"running","step":%d}' $$ $step >new/status.json\n"""
    )
    hiding = submit("exec relight-requeue --dir new --max-restarts 0 -- bash launcher")

    assert silent.outcome() == ("FAILED", 1)
    assert "true exited with 0, and the program wrote no status" in silent.log()
    assert hiding.outcome() == ("FAILED", 2)
    assert "bash exited with 0 before the run had finished" in hiding.log()
    assert crashing.outcome() == ("FAILED", 3)
    assert "giving up after 3 restarts" in crashing.log()


def test_plain_srun_is_refused():
    job = submit(
        "#SBATCH --nodes=2\n"
        "relight-requeue --dir run --max-restarts 0 -- "
        f"srun relight-train --dir run --data job.sbatch --steps {FOREVER} model.context=2"
    )
    assert job.outcome() == ("FAILED", 0)
    assert "--mpi=pmix" in job.log()
    assert "unless it says 'exec relight-requeue'" in job.log()
    assert not list(Path().glob("run/*.h5"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--dir run", 2, "usage:"),
        ("-- true", 2, "usage:"),
        ("--dir", 2, "needs a value"),
        ("--dir run srun", 2, "goes after --"),
        ("--dir run --max-restarts -1 -- true", 2, "whole number"),
        ("--dir run -- absent", 127, "cannot find absent"),
        ("--dir /dev/null/run -- true", 1, "cannot write in /dev/null/run"),
    ],
)
def test_mistakes_get_a_message(monkeypatch, arguments, status, message):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    done = subprocess.run(["relight-requeue", *arguments.split()], capture_output=True, text=True)
    assert done.returncode == status
    assert message in done.stderr


def test_the_wrapper_needs_a_job():
    command = ["relight-requeue", "--dir", "run", "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "sbatch" in done.stderr
