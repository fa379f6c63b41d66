"""A job with local copies goes on inside its allocation, and leaves it with its state."""

import json
from pathlib import Path

import pytest

from cluster import FOREVER, RECORD_PID, Job, call, sbatch

STREAMS = ["--streams", 4]


def reached_step(job):
    path = job.run / "relight-progress.json"
    try:
        return json.loads(path.read_text())["step"]
    except (FileNotFoundError, ValueError):
        return 0


def wait_for_steps(job):
    """Until the job is well past its last checkpoint."""
    first = max(reached_step(job), job.status()["step"])
    job.wait_for(lambda: reached_step(job) > first + 10, "ten steps")
    return first


def copies_on(node):
    return call("srun", "-w", node, "find", "/dev/shm", "-name", "relight-*")


def assert_ends_with_the_bits_of_a_calm_run(train, job):
    calm = train("srun", *STREAMS, steps=job.status()["step"])
    assert calm.outcome() == ("COMPLETED", 0)
    call("relight", "diff", calm.run, job.run, "--only", "model", "--only", "optimizer")


def submit(run, launcher, *wrapper_options, nodes=3):
    program = f"relight-train --dir {run} --data {__file__} --steps {FOREVER} --save-every 0"
    command = f"{launcher} {program} --local-every 1 --lenient"
    wrapper = f"exec relight-requeue --dir {run} {' '.join(wrapper_options)} -- {command}"
    options = [f"--nodes={nodes}", "--ntasks-per-node=1", "--no-kill", "--requeue"]
    return Job(sbatch(*options, "--open-mode=append", f"--wrap={wrapper}"), Path(run))


def test_a_spare_replaces_a_dead_node_and_then_the_job_shrinks(train, monkeypatch, cut_power):
    monkeypatch.setenv("HANG_TIMEOUT", "15")
    job = train("resilient", *STREAMS)
    job.wait_for_launch(1)
    steps = [wait_for_steps(job)]
    cut_power("n2")
    job.wait_for_launch(2)
    steps.append(wait_for_steps(job))
    cut_power("n3")
    job.wait_for_launch(3)
    assert job.stop() == ("COMPLETED", 0)
    assert copies_on("n1") == copies_on("n4") == ""
    starts = job.events("start")
    assert [start["world_size"] for start in starts] == [3, 3, 2]
    assert "restarting on n1,n3,n4" in job.log() and "restarting on n1,n4" in job.log()
    for start, step in zip(starts[1:], steps, strict=True):
        assert start["local"] and start["step"] > step and not start["inexact_because"]
    assert_ends_with_the_bits_of_a_calm_run(train, job)


@pytest.mark.parametrize("launcher", ["srun --mpi=pmix", "mpirun"])
def test_a_job_that_hangs_is_restarted(before_training, launcher):
    before_training(RECORD_PID)
    job = submit("run", launcher, "--spares 1", "--hang-timeout 10")
    job.wait_for_launch(1)
    wait_for_steps(job)
    job.signal_rank("n2", "STOP")
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 0)
    assert job.log().count("has made no step for 10 s") == 1
    assert not Path("n3.pid").exists()
    assert [start["world_size"] for start in job.events("start")] == [2, 2]
    assert job.events("start")[1]["local"]
    assert json.loads(call("relight", "log", "--json", "run"))["seconds"]["waiting"] > 8


def test_a_dead_programs_newest_state_is_drained_before_the_requeue(before_training):
    before_training(RECORD_PID)
    job = submit("run", "srun --mpi=pmix", nodes=2)
    job.wait_for_launch(1)
    wait_for_steps(job)
    job.signal_rank("n2", "KILL")
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    (drained,) = job.events("drain")
    resumed = job.events("start")[1]
    assert resumed["step"] == drained["step"] > 0 and "local" not in resumed
    assert copies_on("n1") == copies_on("n2") == ""


def test_a_program_that_always_fails_leaves_its_nodes(before_training):
    before_training("exit 3")
    job = submit("run", "srun --mpi=pmix", "--in-place", "--max-restarts 1", nodes=2)
    assert job.outcome() == ("FAILED", 1)
    assert job.log().count("restarting on") == 2
