"""The frameworks' examples as whole jobs, which a signal stops."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from checkpoints import training_state
from jobs import BIN, ROOT

FRAMEWORKS = ["lightning", "transformers", "accelerate"]
SHARDED = {
    "    def training_step": """
    def configure_model(self):
        torch.distributed.fsdp.fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step""",
    "logger=False,": "logger=False, strategy=L.pytorch.strategies.ModelParallelStrategy(2, 1),",
}


def stop_and_resume(tmp_path, example, launcher, *arguments):
    """Returns the stopped job."""
    calm, stopped = tmp_path / "calm", tmp_path / "stopped"
    variables = {"EXAMPLE": example, "DIRECTORY": stopped, "SIGNAL_AT": 3, "OMP_NUM_THREADS": 1}

    def job(**more):
        return subprocess.run(
            [*launcher, Path(__file__).with_name("signalled.py"), "-", *arguments],
            env=os.environ | {name: str(one) for name, one in (variables | more).items()},
            capture_output=True,
            text=True,
            timeout=300,
        )

    first = job(FIRST=calm)
    assert (stopped / "status.json").exists(), first.stderr
    assert json.loads((stopped / "status.json").read_text())["reason"] == "signal", first.stderr
    step = training_state(stopped / "last.h5")["step"]
    second = job()
    assert second.returncode == 0 and ", exactly" in second.stderr, second.stderr
    assert "relight: warning" not in first.stderr + second.stderr, first.stderr + second.stderr
    ends = [training_state(run / "last.h5") for run in (calm, stopped)]
    assert 3 <= step < ends[0]["step"] == ends[1]["step"]
    assert ends[0]["tensors"] == ends[1]["tensors"]
    return first


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_signal_changes_no_bit(tmp_path, framework, ranks):
    example = ROOT / f"examples/with_{framework}.py"
    if ranks == 1 or framework == "lightning":  # which starts its ranks itself
        launcher = [ROOT / "scripts/loopback-only", sys.executable]
        assert stop_and_resume(tmp_path, example, launcher, str(ranks)).returncode == 75
    else:
        stop_and_resume(tmp_path, example, [ROOT / "scripts/torchrun-local", "2"])


def test_lightning_with_a_sharded_model(tmp_path):
    text = (ROOT / "examples/with_lightning.py").read_text()
    for old, new in SHARDED.items():
        assert old in text
        text = text.replace(old, new)
    (example := tmp_path / "sharded.py").write_text(text)
    stop_and_resume(tmp_path, example, [ROOT / "scripts/loopback-only", sys.executable], "2")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_example_passes_the_check(tmp_path, framework):
    example = [sys.executable, ROOT / f"examples/with_{framework}.py", "run"]
    command = [BIN / "relight", "check", "--steps", "6", "--", *example]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


MANUAL = """
import re, sys, lightning, relight, torch, transformers
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters())
train_loader = val_loader = torch.utils.data.DataLoader(torch.ones(8, 4), 4)
rows = [{"input_ids": row, "labels": row} for row in torch.ones(8, 4, dtype=int)]
config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1)
language_model = transformers.GPT2LMHeadModel(config)

def train(batch):
    model(batch).sum().backward()
    optimizer.step()
    optimizer.zero_grad()

class Module(lightning.LightningModule):
    def training_step(self, batch): return self.net(batch).sum()
    def validation_step(self, batch): self.log("val_loss", self.net(batch).sum())
    def configure_optimizers(self): return torch.optim.AdamW(self.parameters())

module = Module()
module.net = torch.nn.Linear(4, 1)
for code in re.findall("(?s)```python(.*?)```", open(sys.argv[1]).read()):
    exec(code)
"""


def test_the_manuals_code_runs(tmp_path):
    command = [sys.executable, "-c", MANUAL, ROOT / "docs/frameworks.md"]
    subprocess.run(command, cwd=tmp_path, check=True)
    runs = {run.name: training_state(run / "last.h5")["step"] for run in tmp_path.glob("runs/*")}
    assert runs == {"lightning": 4, "trainer": 3, "accelerate": 4}


def test_the_package_imports_no_framework():
    code = f"import sys, relight; assert not set({FRAMEWORKS}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
