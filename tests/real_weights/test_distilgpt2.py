"""Real weights go in, are resharded over 3 ranks and come out. It downloads them."""

import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]

RESHARD = """
import sys, relight, torch
def share(tensor):
    parts = tensor.tensor_split(relight.world_size(), -1)
    first = sum(part.shape[-1] for part in parts[: relight.rank()])
    own = torch.zeros_like(parts[relight.rank()])
    return relight.Shard(own, tensor.shape, [0] * (tensor.dim() - 1) + [first])
model = {key: share(tensor) for key, tensor in relight.load(sys.argv[1])["model"].items()}
relight.load(sys.argv[1], {"model": model})
run = relight.Run(sys.argv[2], keep=relight.Keep(metric="loss")).track(model=model)
run.resume()
run.report(loss=1)
sys.exit(run.finish())
"""


def test_the_logits_stay_the_same(tmp_path):
    def call(*words):
        subprocess.run(words, cwd=tmp_path, check=True)

    def logits(folder, dtype):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        return model(torch.arange(100, 132)[None]).logits

    files = ["config.json", "model.safetensors"]
    original = huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    call("relight", "import", original, "imported.h5")
    call(ROOT / "scripts/mpirun-local", "3", sys.executable, "-c", RESHARD, "imported.h5", "run")
    for name, dtype in [("fp32", torch.float32), ("bf16", torch.bfloat16)]:
        (folder := tmp_path / name).mkdir()
        shutil.copy(Path(original) / "config.json", folder)
        call("relight", "export", "run@best", folder / files[1], "--only", "model", "--dtype", name)
        assert logits(folder, dtype).equal(logits(original, dtype))
