"""Whole Python jobs: launchers, kills, and files that cross to and from C++."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import relight
from checkpoints import training_state
from jobs import BIN, ROOT, probe, probe_job

# The wheel has none, and these tests run against it too.
HAS_MPI = relight._core.has_mpi
TRAIN = [ROOT / "examples/train.py", "--data", ROOT / "examples/gpt.hpp", "--global-batch", 6]
TRAIN += ["--steps", 14, "--save-every", 3, "model.layers=1"]


def command(launcher, ranks, *arguments):
    start = {
        "python": [sys.executable],
        "mpirun": [ROOT / "scripts/mpirun-local", ranks, sys.executable],
        "torchrun": [ROOT / "scripts/torchrun-local", ranks],
    }[launcher]
    return [str(word) for word in (*start, *arguments)]


def job(launcher, ranks, *arguments, env=None):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | (env or {})
    return subprocess.run(
        command(launcher, ranks, *arguments), capture_output=True, text=True, timeout=300, env=env
    )


LATE_THREADS = """
import os, pathlib, threading, time, weakref
import numpy as np, torch.distributed as dist
from relight._launch.gloo import Channel

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
channel = Channel(dist.HashStore(), "test", 0, 1).connect()
time.sleep(0.2)
for thread in pathlib.Path("/proc/self/task").iterdir():
    if "gloo_runloop" in (thread / "comm").read_text():
        os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
freed_by = []
for _ in range(6):
    numbers = np.zeros(2, np.int64)
    weakref.finalize(numbers, lambda: freed_by.append(threading.get_ident()))
    channel.all_reduce(numbers, "max")
    del numbers
    time.sleep(0.05)
assert set(freed_by) <= {threading.get_ident()}
del channel
assert len(freed_by) == 6
"""


def test_no_thread_of_gloo_needs_the_interpreter_after_a_call_since_that_may_be_exiting():
    done = job("python", 1, "-c", LATE_THREADS)
    assert done.returncode == 0, done.stderr


def test_pretraining_on_lanes_ends_with_the_same_bits_through_3_2_and_1_ranks(tmp_path):
    files = [ROOT / "examples/gpt.hpp", ROOT / "examples/gpt.py"]
    command = [ROOT / "examples/pretrain.py", *files, "--weights", 3, 1, "--steps", 9, "--dir"]
    for ranks, workers, stop in [(3, 1, 3), (2, 2, 7)]:
        flags = ["--workers", workers, "--stop-after", stop]
        stopped = job("mpirun", ranks, *command, tmp_path / "resized", *flags)
        assert stopped.returncode == 75, stopped.stderr
    states = []
    for folder in ("resized", "straight"):
        done = job("python", 1, *command, tmp_path / folder)
        assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
        states.append(training_state(tmp_path / folder / "last.h5")["tensors"])
    weights = [{k: one for k, one in state.items() if "$lane" not in k} for state in states]
    assert weights[0] == weights[1] and any("exp_avg" in key for key in weights[0])


def children_of(process):
    tasks = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


@pytest.mark.parametrize(
    ("launcher", "ranks", "flags"),
    [
        ("torchrun", 3, ["--async"]),
        ("mpirun", 2, ["--fsdp", "--io", "collective" if HAS_MPI else "auto"]),
    ],
    ids=["ddp", "fsdp2"],
)
def test_a_killed_job_ends_with_the_same_bits(tmp_path, launcher, ranks, flags):
    def train(folder, *more, ranks=ranks):
        done = job(launcher, ranks, *TRAIN, "--dir", tmp_path / folder, *flags, *more)
        assert done.returncode == 0, done.stderr
        return training_state(tmp_path / folder / "last.h5")

    calm = train("calm")
    doomed = subprocess.Popen(
        command(launcher, ranks, *TRAIN, "--dir", tmp_path / "killed", *flags, "--workers", 1)
    )
    while not (tmp_path / "killed/last.h5").exists():
        assert doomed.poll() is None
        time.sleep(0.002)
    for rank in children_of(doomed.pid):
        os.kill(rank, signal.SIGKILL)
    assert doomed.wait(120) != 0
    assert 3 <= training_state(tmp_path / "killed/last.h5")["step"] < 14
    assert train("killed", "--workers", 2) == calm
    if "--fsdp" in flags:
        grown = train("killed", "--lenient", "--steps", 15, ranks=3)
        assert grown["step"] == 15 and len(grown["ranks"]) == 3
        assert grown["values"]["optimizer/model.bytes"]["state"]["step"] == 15


def test_the_example_under_plain_python_stops_and_tells_errors(tmp_path):
    flags = [*TRAIN, "--dir", tmp_path, "--streams", 3]
    assert job("python", 1, *flags, "--stop-after", 2).returncode == 75
    refused = job("python", 1, *flags, "model.width=32")
    assert (
        refused.returncode == 1
        and "does not fit" in refused.stderr
        and "Traceback" not in refused.stderr
    )


WITHOUT_TORCH = """
import sys, numpy, relight
mine = numpy.full(2, relight.rank())
shard = relight.Shard(mine, [2 * relight.world_size()], [2 * relight.rank()])
relight.save_async(sys.argv[1], {"a": shard})
assert "torch" not in sys.modules and ("mpi4py" in sys.modules) != relight._core.has_mpi
"""


def test_mpirun_needs_no_torch_and_the_last_save_is_finished(tmp_path):
    done = job("mpirun", 3, "-c", WITHOUT_TORCH, tmp_path / "a.h5")
    assert done.returncode == 0, done.stderr
    assert relight.load(tmp_path / "a.h5")["a"].tolist() == [0, 0, 1, 1, 2, 2]
    needed = subprocess.check_output(["ldd", relight._core.__file__], text=True)
    assert ("libmpi" in needed) == HAS_MPI and "libtorch" not in needed and "libc10" not in needed


def test_a_last_save_that_fails_fails_the_program(tmp_path):
    code = "import sys, relight; relight.save_async(sys.argv[1], {'a': [1]})"
    (tmp_path / "a.h5/in the way").mkdir(parents=True)
    done = job("python", 1, "-c", code, tmp_path / "a.h5")
    assert done.returncode == 1 and "the last save failed" in done.stderr


def test_no_secret_of_the_command_line_or_the_config_is_recorded(tmp_path):
    code = """
import argparse, sys, relight
flags = argparse.Namespace(wandb_api_key=sys.argv[3], lr=0.125)
run = relight.Run(sys.argv[1], config=flags).track(progress={})
run.resume(), run.end_step(), run.finish()
"""
    secrets = ["--wandb_api_key", "hush", "--data=https://me:hush@host/corpus"]
    assert job("mpirun", 2, "-c", code, tmp_path, *secrets).returncode == 0
    written = b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
    assert b"hush" not in written and b"@host/corpus" in written and b"0.125" in written


WAITING = """
import os, sys, time, torch.distributed as dist, relight
dist.init_process_group("gloo")
relight.set_log_handler(lambda _, line: "waited" in line and (print(line, flush=True), os._exit(3)))
run = relight.Run(sys.argv[1])
run.save() if dist.get_rank() == 0 else time.sleep(250)
"""


def test_a_rank_says_what_it_waits_for(tmp_path):
    (program := tmp_path / "waiting.py").write_text(WAITING)
    done = job("torchrun", 2, program, tmp_path / "run")
    assert "rank 0 has waited for" in done.stdout and "in save at step 0" in done.stdout


LEAVING = """
import sys, torch, relight
from mpi4py import MPI
model = torch.nn.Linear(300, 300)
state = {"model": model, "sgd": torch.optim.SGD(model.parameters())}
relight._run.checkpoint._PATIENCE_SECONDS = 1
pending = relight.save_async(sys.argv[1], state, overlapped=True, comm=MPI.COMM_WORLD)
sys.exit(2) if MPI.COMM_WORLD.rank == 1 else MPI.COMM_WORLD.recv()
"""


def test_a_rank_that_leaves_during_an_overlapped_save_ends_the_job(tmp_path):
    done = job("mpirun", 2, "-c", LEAVING, tmp_path / "a.h5")
    assert done.returncode != 0 and "others have not reached their fence" in done.stderr
    assert not (tmp_path / "a.h5").exists()


def test_under_torchrun_one_rank_may_ask_alone():
    code = """
import relight, torch.distributed as dist
dist.init_process_group("gloo")
assert dist.get_rank() == 1 or (relight.rank(), relight.world_size()) == (0, 2)
dist.barrier()
dist.destroy_process_group()
"""
    done = job("torchrun", 2, "--no-python", sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("failure", ["1 / 0", "sys.exit(3)"])
def test_a_rank_that_fails_alone_ends_the_job(tmp_path, failure):
    code = f"""
import sys, relight
run = relight.Run(sys.argv[1], save_every=1, background=True)
run.resume()
while True:
    run.end_step()
    if relight.rank() == 1 and run.step == 3: {failure}
"""
    assert job("mpirun", 2, "-c", code, tmp_path).returncode != 0


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "x"}, "init_process_group"),
        ({"WORLD_SIZE": "2"}, "init_process_group"),
        ({"SLURM_STEP_NUM_TASKS": "2"}, "srun --mpi=pmix"),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "mpirun started 2 tasks"),
    ],
)
def test_a_launch_of_many_rank_0s_is_refused(tmp_path, variables, message):
    code = f"import relight; relight.Run({str(tmp_path / 'run')!r})"
    refused = job("python", 1, "-c", code, env=variables)
    assert "UsageError" in refused.stderr and message in refused.stderr
    assert not (tmp_path / "run").exists()
    assert job("python", 1, "-c", code, env=variables | {"RELIGHT_TASK_FARM": "1"}).returncode == 0


def test_under_pmi2_open_mpi_is_left_alone_for_the_process_group(tmp_path):
    code = """
import os, sys, torch.distributed as dist, relight
rank = int(os.environ["PMI_RANK"])
dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
relight.save(sys.argv[1] + "/a.h5", {"rank": relight.PerRank(rank)})
dist.destroy_process_group()
"""
    task = ["env", "GLOO_SOCKET_IFNAME=lo", "PMI_SIZE=2", "SLURM_STEP_NUM_TASKS=2"]
    program = [sys.executable, "-c", code, tmp_path]
    tasks = [subprocess.Popen([*task, f"PMI_RANK={rank}", *program]) for rank in range(2)]
    assert [one.wait(timeout=200) for one in tasks] == [0, 0]
    assert relight.open(tmp_path / "a.h5")["rank"] == [0, 1]


def twin():
    """The state of the probe's `train_twin`."""
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 1)).double()
    return {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters(), foreach=False),
        "sampler": relight.Sampler(10, global_batch=3),
        "pcg": np.random.default_rng(),
        "legacy": np.random.RandomState(),
    }


def twin_step(state):
    drawn = [
        random.gauss(0, 1),
        state["pcg"].random(),
        state["legacy"].normal(),
        *next(state["sampler"]),
    ]
    state["optimizer"].zero_grad()
    state["model"](torch.randn(2, 3, dtype=torch.float64)).square().sum().backward()
    state["optimizer"].step()
    return drawn + [number for p in state["model"].parameters() for number in p.flatten().tolist()]


def assert_same_step(ours, theirs):
    assert ours[:4] == theirs[:4]
    # LibTorch's AdamW rounds in another order than PyTorch's.
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_training_crosses_between_the_languages(tmp_path):
    first, second = tmp_path / "cpp.h5", tmp_path / "python.h5"
    (after_first,) = probe("torch_probe", "train_twin", {"save": first})
    state = twin()
    report = relight.load(first, state)
    assert (report.missing, report.unused) == (["relight/numpy_random"], [])
    # Beside the wheel, Python has another PyTorch than the C++ program.
    expected = ["threads", "numpy", *["torch was"] * ("WHEEL" in os.environ)]
    assert not [one for one in report.inexact_because if not any(word in one for word in expected)]
    assert state["optimizer"].param_groups[0]["betas"] == (0.8, 0.9)
    assert_same_step(twin_step(state), after_first)

    relight.save(second, state)
    (after_second,) = probe("torch_probe", "train_twin", {"load": second})
    assert_same_step(twin_step(state), after_second)

    state["optimizer"].param_groups[0]["maximize"] = True
    relight.save(second, state)
    assert "only Python has" in probe_job("torch_probe", "train_twin", {"load": second}).stdout


def test_seed_all_gives_the_streams_of_cpp(tmp_path):
    (expected,) = probe("torch_probe", "draw_after_saving", {"path": tmp_path / "a.h5"})
    relight.seed_all(11)
    torch.randn(5, dtype=torch.float64)
    assert torch.randn(5, dtype=torch.float64).tolist() == expected


def test_the_first_releases_python_program_and_file(tmp_path):
    folder = ROOT / "tests/compatibility"
    subprocess.run(
        [sys.executable, folder / "api_1.py", "check", folder / "format_1/python.h5"],
        cwd=tmp_path,
        check=True,
    )


@pytest.mark.parametrize(
    "name", ["api_2.py", "api_2_data.py", "api_2_loading.py", "api_2_local.py"]
)
def test_the_second_releases_python_programs(tmp_path, name):
    subprocess.run([sys.executable, ROOT / "tests/compatibility" / name], cwd=tmp_path, check=True)


def test_a_run_of_the_first_release_goes_on(tmp_path):
    folder = ROOT / "tests/compatibility"
    run = shutil.copytree(folder / "format_1/python_run", tmp_path / "run")
    done = job("python", 1, folder / "run_1.py", "check", run)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("run", "program"),
    [("python", "run_2.py"), ("sharded", "sharded_2.py"), ("local", "local_2.py")],
)
def test_a_run_of_the_second_release_goes_on(tmp_path, run, program):
    folder = ROOT / "tests/compatibility"
    copy = shutil.copytree(folder / "run_2" / run, tmp_path / "copy")
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    words = [sys.executable, folder / program, "check", copy]
    subprocess.run(words, cwd=tmp_path, env=env, check=True, timeout=300)


def test_the_first_releases_libtorch_file():
    path = ROOT / "tests/compatibility/format_1/libtorch.h5"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_same_step(probe("torch_probe", "train_twin", {"load": path})[0], expected)
    relight.load(path, state := twin())
    loaded = {}
    for key, parameter in state["model"].named_parameters():
        moments = state["optimizer"].state[parameter]
        loaded[f"model/{key}"] = parameter.detach()
        loaded |= {f"optimizer/model.{key}.{n}": moments[n] for n in ("exp_avg", "exp_avg_sq")}
    as_bytes = {name: tensor.numpy().tobytes() for name, tensor in loaded.items()}
    assert as_bytes == training_state(path)["tensors"]
    assert_same_step(twin_step(state), expected)
