"""A job that is submitted once goes on through whatever the cluster does to it."""

from pathlib import Path

import pytest

from cluster import FOREVER, RECORD_PID, ROOT, SLURM, Job, call, sbatch

LAUNCHERS = ["srun", "mpirun"]


def assert_as_if_uninterrupted(train, template, job, *flags, **settings):
    calm = train(template, *flags, steps=job.status()["step"], **settings)
    assert calm.outcome() == ("COMPLETED", 0)
    assert calm.status()["reason"] == "finished"
    call("relight", "diff", calm.run, job.run)


def resumed_steps(job):
    return [start["step"] for start in job.events("start")[1:]]


def saved_steps(job):
    return [save["step"] for save in job.events("save")]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_warnings_change_no_bit(train, launcher):
    job = train(launcher, "--shard-optimizer")
    for launch in (1, 2):
        job.wait_for_launch(launch)
        job.signal()
    job.wait_for_launch(3)
    job.signal("USR2")
    job.wait_for(lambda: len(saved_steps(job)) == 3, "the save that was asked for")
    assert job.stop() == ("COMPLETED", 2)
    assert job.status()["reason"] == "requested"
    assert job.log().count("stopping (signal)") == 2
    assert resumed_steps(job) == saved_steps(job)[:2]
    assert [start["world_size"] for start in job.events("start")] == [2, 2, 2]
    assert_as_if_uninterrupted(train, launcher, job, "--shard-optimizer")


def test_a_warning_during_start_up_waits_for_the_program(train, before_training):
    before_training("touch loading; until [ -e loaded ]; do sleep 0.1; done")
    job = train("srun")
    job.wait_for(Path("loading").exists, "the start")
    job.signal()
    job.wait_for(lambda: "holding a signal" in job.log(), "the warning")
    Path("loaded").touch()
    job.wait_for(lambda: job.field("RestartCnt") == "1", "the requeue")
    assert "(signal)" in job.log()


def test_a_preempted_job_saves_and_comes_back(train):
    job = train("srun", "--async", save_every=20)
    job.wait_for_save()
    urgent = Job(sbatch("--partition=urgent", "--nodes=4", "--exclusive", "--wrap=true"))
    assert urgent.outcome() == ("COMPLETED", 0)
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    assert f"stopped at step {resumed_steps(job)[0]} (signal)" in job.log()
    assert_as_if_uninterrupted(train, "srun", job, save_every=20)


def test_a_killed_rank_costs_the_steps_since_the_last_save(train, before_training):
    before_training(RECORD_PID)
    job = train("srun", options=["--nodelist=n1,n2"], save_every=20)
    job.wait_for_save()
    job.signal_rank("n2", "KILL")
    job.wait_for(lambda: "before the run had finished" in job.log(), "the crash")
    last_save = job.latest_step()
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    assert resumed_steps(job) == [last_save]
    assert last_save > 0 and last_save % 20 == 0
    assert_as_if_uninterrupted(train, "srun", job, save_every=20)


def test_an_elastic_job_goes_on_with_fewer_nodes(train):
    job = train("elastic", "--shard-optimizer", "--streams", 4, "--trace", "trace")
    job.wait_for_launch(1)
    call("scontrol", "update", "NodeName=n1", "State=drain", "Reason=test")
    try:
        job.signal()
        job.wait_for_launch(2)
        assert job.stop() == ("COMPLETED", 1)
    finally:
        call("scontrol", "update", "NodeName=n1", "State=resume")
    assert [start["world_size"] for start in job.events("start")] == [4, 3]
    assert resumed_steps(job) == saved_steps(job)[:1]
    lines = [line for log in Path("trace").iterdir() for line in log.read_text().splitlines()]
    samples = {tuple(line.split()[1:]) for line in lines}
    assert len(samples) == len(lines)
    assert {int(line.split()[0]) for line in lines} == set(range(job.status()["step"]))
    calm = train("srun", "--streams", 4, steps=job.status()["step"])
    assert calm.outcome() == ("COMPLETED", 0)
    call("relight", "diff", calm.run, job.run, "--only", "model", "--only", "optimizer")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_time_limit_needs_no_signal(train, launcher):
    job = train(launcher, options=["--time=1"], warning=False)
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    assert "(time_limit)" in job.log()
    assert "asking the program" not in job.log() and "TIME LIMIT" not in job.log()
    assert_as_if_uninterrupted(train, launcher, job)


@pytest.mark.slow
def test_slurm_sends_the_templates_warning(train):
    # The warning is due at once, five minutes before the end.
    job = train("srun", options=["--time=5"])
    job.wait_for_launch(2)
    assert "(signal)" in job.log()


@pytest.mark.slow
def test_a_job_that_overruns_its_limit_is_requeued(train, before_training):
    before_training(f"export RELIGHT_END_TIME={2**32}")
    job = train("srun", options=["--time=1"], warning=False)
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    assert "DUE TO TIME LIMIT" in job.log()


@pytest.mark.slow
def test_a_job_under_mpirun_survives_preemption(train):
    job = train("mpirun", save_every=20)
    job.wait_for_save()
    urgent = Job(sbatch("--partition=urgent", "--nodes=4", "--exclusive", "--wrap=true"))
    assert urgent.outcome() == ("COMPLETED", 0)
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    assert_as_if_uninterrupted(train, "mpirun", job, save_every=20)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1], ids=["with the batch script", "another"])
def test_a_node_loses_power(train, cut_power, victim):
    job = train("srun", save_every=20)
    job.wait_for_save()
    cut_power(call("scontrol", "show", "hostnames", job.field("NodeList")).split()[victim])
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    assert_as_if_uninterrupted(train, "srun", job, save_every=20)


def test_a_torchrun_job_saves_at_the_warning_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("PROCESSES_PER_NODE", "1")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run = tmp_path / 'Zoë\'s "run": $HOME *'
    program = [ROOT / "examples/train.py", "--data", __file__, "--steps", FOREVER, "--workers", 1]
    job = Job(sbatch(SLURM / "torchrun.sbatch", run, *program, "--save-every", 0), run)
    job.wait_for_launch(1)
    job.signal()
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    assert [finish["reason"] for finish in job.events("finish")] == ["signal", "requested"]
    assert resumed_steps(job) == saved_steps(job)[:1]
    assert [start["world_size"] for start in job.events("start")] == [2, 2]


def test_a_python_program_under_plain_srun_asks_slurm_for_its_end(tmp_path):
    Path("job.py").write_text(
        "import relight\n"
        "run = relight.Run('run', end_margin=3600)\n"
        "run.resume()\n"
        "while not run.end_step().stop: pass\n"
        "run.finish()\n"
    )
    submit = ["--time=30", "--nodes=2", "--ntasks=2", "--wrap"]
    refused = Job(sbatch(*submit, "srun --mpi=none python job.py"))
    assert refused.outcome()[0] == "FAILED" and "srun --mpi=pmix" in refused.log()
    job = Job(sbatch(*submit, "srun --mpi=pmix python job.py"), tmp_path / "run")
    assert job.outcome() == ("COMPLETED", 0)
    assert job.status()["reason"] == "time_limit" and job.events("start")[0]["world_size"] == 2


def test_lightning_is_requeued_by_relight_and_not_by_itself(tmp_path):
    example = f"{ROOT}/examples/with_lightning.py"
    command = f"exec relight-requeue --dir run -- srun --mpi=pmix python {example} run 1 100000"
    job = Job(
        sbatch("--time=30", "--requeue", "--open-mode=append", "--wrap", command), tmp_path / "run"
    )
    job.wait_for_launch(1)
    job.signal()
    job.wait_for_launch(2)
    assert job.stop() == ("COMPLETED", 1)
    assert f"resumed step {resumed_steps(job)[0]} " in job.log() and ", exactly" in job.log()
    assert "stopping (signal)" in job.log() and not list(tmp_path.rglob("*.ckpt"))
