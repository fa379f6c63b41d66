"""relight-train and the demo, as a user runs them."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest
import torch

from checkpoints import training_state
from jobs import BIN, MODES, ROOT, launch


@pytest.fixture
def train(tmp_path):
    text = tmp_path / "my text.txt"
    # 44 samples, of which 2 are for validation.
    text.write_bytes((ROOT / "examples/train.cpp").read_bytes()[: 44 * 64 + 1])

    def run(ranks, directory, *flags, status=0):
        flags = ["--dir", tmp_path / directory, "--data", text, "--steps", 12, *flags]
        job = launch(ranks, "relight-train", "--save-every", 5, "--global-batch", 8, *flags)
        assert job.returncode == status, job.stderr
        return job

    return run


@pytest.mark.parametrize("io", MODES)
def test_stopping_twice_changes_no_bit(train, tmp_path, io):
    flags = ["--io", io] + (["--shard-optimizer"] if io != "gather" else [])
    train(3, "calm", *flags)
    train(3, "stopped", *flags, "--stop-after", 3, status=75)
    assert training_state(tmp_path / "stopped/last.h5")["step"] == 3
    train(3, "stopped", *flags, "--stop-after", 8, status=75)
    train(3, "stopped", *flags, "--stop-after", 8)
    final = training_state(tmp_path / "calm/step-0000000012.h5")
    assert training_state(tmp_path / "stopped/last.h5") == final
    assert final["tensors"] != training_state(tmp_path / "calm/step-0000000010.h5")["tensors"]


def test_background_saves_change_no_bit(train, tmp_path):
    # Wide enough for the weights to be copied behind the next step.
    train(2, "calm", "--shard-optimizer", "model.width=128")
    flags = ["--shard-optimizer", "--async", "--save-every", 5, "model.width=128"]
    train(2, "async", *flags, "--stop-after", 6, status=75)
    train(2, "async", *flags)
    for name in ("step-0000000005.h5", "step-0000000010.h5", "last.h5"):
        assert training_state(tmp_path / "async" / name) == training_state(tmp_path / "calm" / name)


def test_streams_keep_the_bits_and_the_verdict_is_honest(train, tmp_path):
    def why(*flags):
        command = [BIN / "relight", "why", tmp_path / "elastic", "--json", "--lenient", *flags]
        return json.loads(subprocess.check_output(command))

    # Two epochs, each with a last batch of 2.
    train(1, "calm", "--streams", 5)
    train(
        4, "elastic", "--streams", 5, "--shard-optimizer", "--async", "--stop-after", 7, status=75
    )
    assert why("--ranks", "3", "--with", "threads=1", "--with", "deterministic=false")["exact"]
    assert why("--with", "threads=8")["inexact_because"] == ["threads was 1 and is now 8"]
    assert why()["conditions"]["streams"] == 5
    assert "had 5 streams" in train(4, "elastic", "--streams", 6, status=1).stderr
    strictly = ["--lenient", "--require-exact", "--shard-optimizer", "--streams"]
    assert "streams was 5 and is now 6" in train(2, "elastic", *strictly, 6, status=1).stderr
    assert ", exactly" in train(3, "elastic", *strictly, 5).stderr
    calm, elastic = (training_state(tmp_path / run / "last.h5") for run in ("calm", "elastic"))
    assert calm["tensors"] == elastic["tensors"]


def test_worlds_of_one_are_refused_unless_they_are_meant(tmp_path):
    command = [BIN / "relight-train", "--data", __file__, "--steps", "1"]
    env = {**os.environ, "SLURM_STEP_NUM_TASKS": "4"}
    refused = subprocess.run(command, env=env, capture_output=True, text=True)
    assert refused.returncode == 1 and "srun --mpi=pmix" in refused.stderr
    assert subprocess.run(command, env=env | {"RELIGHT_TASK_FARM": "1"}).returncode == 0


def test_a_resize_needs_lenient_and_repeats_no_sample(train, tmp_path):
    trace = tmp_path / "trace"
    train(4, "run", "--shard-optimizer", "--trace", trace, "--stop-after", 8, status=75)
    refused = train(3, "run", status=1)
    assert refused.stderr.count("saved by 4 ranks, and this job has 3") == 1
    train(3, "run", "--trace", trace, "--lenient", "--global-batch", 7)
    lines = [line.split() for log in trace.iterdir() for line in log.read_text().splitlines()]
    seen = Counter((int(epoch), int(index)) for _, epoch, index in lines)
    assert seen == Counter((epoch, index) for epoch in (0, 1) for index in range(42))


def test_mistakes_get_a_message(train, tmp_path):
    assert "absent.txt" in train(2, "run", "--data", tmp_path / "absent.txt", status=1).stderr
    (tmp_path / "short.txt").write_text("too short")
    assert "too short" in train(2, "run", "--data", tmp_path / "short.txt", status=1).stderr
    if not torch.cuda.is_available():
        assert "needs a GPU" in train(1, "run", "--device", "cuda", status=1).stderr
    assert "--io" in train(2, "run", "--io", "fast", status=2).stderr
    assert "--global-batch" in train(2, "run", "--global-batch", 0, status=2).stderr
    assert "short.txt" in train(2, "short.txt", status=1).stderr


def test_the_demo():
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    demo = subprocess.run(
        [sys.executable, ROOT / "examples/demo.py"], capture_output=True, text=True, env=env
    )
    assert demo.returncode == 0, demo.stderr
    assert "SIGKILL to 4 ranks" in demo.stdout
    assert "same bits, whatever the ranks" in demo.stdout
    assert "equal, bit for bit" in demo.stdout and "came once" in demo.stdout
    losses = [float(line.split()[-1]) for line in demo.stdout.splitlines() if "validation" in line]
    assert losses[-1] < losses[0] < 4.5
