"""LoRA on distilgpt2: `relight.Trainable` beside DCP's save of the whole model. It downloads it."""

import argparse
import random
import shutil
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import peft
import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.checkpoint.state_dict import get_state_dict

import relight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", help="on the disk to time")
    parser.add_argument("--rounds", type=int, default=11)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    base = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM"))
    trained = [one for one in model.parameters() if one.requires_grad]
    optimizer = torch.optim.AdamW(trained)
    tokens = torch.arange(16)[None]
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    state = {"model": relight.Trainable(model), "optimizer": optimizer}

    def with_dcp(path: Path, threads: int) -> None:
        parts = dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))
        dcp.save(parts, storage_writer=dcp.FileSystemWriter(path, thread_count=threads))

    seconds: dict[int, list[float]] = {0: [], 1: [], 2: []}
    with tempfile.TemporaryDirectory(dir=flags.dir) as folder:
        file = Path(folder, "lora.h5")
        size = relight.save(file, state).file_bytes
        for _ in range(flags.rounds):
            for threads in random.sample(list(seconds), len(seconds)):
                start = time.perf_counter()
                with_dcp(Path(folder, "dcp"), threads) if threads else relight.save(file, state)
                seconds[threads].append(time.perf_counter() - start)
                shutil.rmtree(Path(folder, "dcp"), ignore_errors=True)
    print(f"{size} bytes, for {3 * sum(one.nbytes for one in trained)} of adapter and moments")
    for threads, times in seconds.items():
        name = f"DCP, {threads} threads" if threads else "Relight"
        print(f"{name}: {statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})")


if __name__ == "__main__":
    main()
