"""`relight check`, on whole programs under each launcher."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from jobs import BIN, ROOT

TEXT = ROOT / "docs/runs.md"
LAUNCHERS = {
    "python": [sys.executable],
    "mpirun": [ROOT / "scripts/mpirun-local", 2, sys.executable],
    "torchrun": [ROOT / "scripts/torchrun-local", 2],
}


def check(directory, *words):
    done = subprocess.run(
        [str(word) for word in (BIN / "relight", "check", *words)],
        cwd=directory,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_PORT": "29517"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not list(directory.glob("relight-check-*"))
    return done


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_example_passes(tmp_path, launcher):
    program = [ROOT / "examples/train.py", "--data", TEXT, "--dir", "real", "model.layers=1"]
    done = check(tmp_path, "--steps", 6, "--stop-at", 3, "--", *LAUNCHERS[launcher], *program)
    assert done.returncode == 0 and "all 6 steps have the same bits" in done.stdout, done
    assert list(tmp_path.iterdir()) == []


def test_the_cpp_example_passes(tmp_path):
    program = [BIN / "relight-train", "--data", TEXT, "--dir", "real", "model.layers=1"]
    done = check(tmp_path, "--", ROOT / "scripts/mpirun-local", 2, *program)
    assert done.returncode == 0, done
    assert list(tmp_path.iterdir()) == []


# With SABOTAGE, one of the library's fixes is taken away. The program itself stays sound.
TRAINING = """
import os, torch, relight
from relight._adapters.torch import gradients, module_attributes, module_notes, optimizers
exec(os.environ.get("SABOTAGE", ""))

class Counting(torch.nn.Linear):
    calls = 0
    def forward(self, x):
        self.calls += 1
        return super().forward(x) * self.calls

class Outer(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})
        self.base = torch.optim.AdamW(self.param_groups)
    def step(self):
        self.base.step()

torch.manual_seed(0)
model = Counting(4, 4)
model.bias.requires_grad_(False)
optimizer = Outer(model.parameters())
run = relight.Run("real").track(model=model, optimizer=optimizer)
run.resume()
while True:
    if run.step == 1:
        model.requires_grad_()
    model(torch.randn(2, 4)).square().sum().backward()
    if run.step % 2:
        optimizer.step()
        optimizer.zero_grad()
    run.end_step()
"""
FIXES = {
    "none": "",
    "gradients": "gradients._save = lambda *_: None",
    "requires_grad": "module_notes.declare_frozen = lambda *_: None",
    "attributes": "module_attributes.declare = lambda *_: {}",
    "inner optimizer": "optimizers._Declaration._inner_optimizers = lambda _: {}",
}


@pytest.mark.parametrize("fix", FIXES)
def test_it_catches_a_silent_fault_when_the_fix_is_taken_away(tmp_path, monkeypatch, fix):
    monkeypatch.setenv("SABOTAGE", FIXES[fix])
    done = check(tmp_path, "--json", "--stop-at", 3, "--", sys.executable, "-c", TRAINING)
    result = json.loads(done.stdout)
    if fix == "none":
        assert (done.returncode, result["outcome"]) == (0, "same")
    else:
        assert (done.returncode, result["outcome"], result["step"]) == (1, "differs", 4)
        assert {"model/weight", "model/bias"} & set(result["entries"])


def counting(before="", after="", step="state['n'] += 1"):
    code = f"""
        import os, random, relight, time
        random.seed(1)
        state, untracked = {{"n": 0}}, 0
        {before}
        run = relight.Run("real", save_every=100).track(state=state)
        run.resume()
        {after}
        while run.step < 100:
            untracked += 1
            {step}
            run.end_step()
    """
    return ["--", sys.executable, "-c", textwrap.dedent(code)]


@pytest.mark.parametrize(
    ("program", "status", "texts"),
    [
        (counting(), 0, ["The resume is exact"]),
        (
            counting(step="state['n'] += untracked"),
            1,
            ["resumed at step 2, the program differs at step 3", "state.n: 6 -> 4", "run.track()"],
        ),
        (counting(after="random.random()"), 1, ["python_random", "random_scope"]),
        (counting(step="state['n'] = time.time()"), 1, ["not deterministic", "--ignore"]),
        (["--ignore", "state.t", *counting(step="state['t'] = time.time()")], 0, []),
        (counting(after="assert not run.step"), 1, ["does not resume", "AssertionError"]),
        (counting(before="1 / 0"), 3, ["ZeroDivisionError", "status 1"]),
        (["--", "true"], 2, ["made no relight Run"]),
        (["--", "no such program"], 2, ["cannot run"]),
    ],
)
def test_it_says_what_to_do(tmp_path, program, status, texts):
    done = check(tmp_path, *program)
    assert done.returncode == status, done
    assert [text for text in texts if text not in done.stdout + done.stderr] == []


def test_it_leaves_the_real_checkpoints_alone(tmp_path):
    program = counting(step="relight.save('extra.h5', {'s': state})", after="run.save()")
    subprocess.run(program[1:], cwd=tmp_path, check=True)

    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = files()
    assert check(tmp_path, *program).returncode == 0
    assert files() == before and len(before) > 4
