"""States of awkward shapes, from Python on one rank, each beside its yardstick."""

import argparse
import collections
import functools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

import relight
from free_memory import touched_memory

Actions = dict[str, Callable[[], object]]


def save_and_load(name: str, data: Any, folder: Path) -> Actions:
    path, state = folder / f"{name}.h5", {"data": data}
    relight.save(path, state)
    return {
        f"{name}: save": functools.partial(relight.save, path, state),
        f"{name}: load": functools.partial(relight.load, path, state),
    }


def layouts(folder: Path) -> Actions:
    matrix, images = torch.randn(8192, 5504), torch.randn(64, 224, 56, 56)
    actions = save_and_load("contiguous", matrix, folder)
    last = images.to(memory_format=torch.channels_last)
    for name, tensor in ("transposed", torch.randn(5504, 8192).t()), ("channels last", last):
        plain = tensor.contiguous()
        actions |= save_and_load(name, tensor, folder)
        actions[f"{name}: PyTorch's copy out"] = functools.partial(plain.copy_, tensor)
        actions[f"{name}: PyTorch's copy in"] = functools.partial(tensor.copy_, plain)
    return actions


def values(folder: Path) -> Actions:
    blob, numbers = random.randbytes(30_000_000), np.random.default_rng(1).random(100_000)
    states = {
        "30 MB of bytes": blob,
        "30 MB in an array": np.frombuffer(bytearray(blob), np.uint8),
        "100,000 floats in a list": numbers.tolist(),
        "100,000 floats in an array": numbers,
    }
    actions: Actions = {}
    for name, data in states.items():
        actions |= save_and_load(name, data, folder)
    return actions


def many_tensors(folder: Path) -> Actions:
    names = (f"layers.{n // 3000}.experts.{n // 3 % 1000}.w{n % 3}" for n in range(200_000))
    tensors, path = {name: torch.randn(16, 16) for name in names}, folder / "many.safetensors"

    def save() -> None:
        safetensors.torch.save_file(tensors, path)
        with path.open("rb") as file:
            os.fsync(file.fileno())

    def load() -> None:
        with safetensors.safe_open(path, "pt") as file:
            for name in file.offset_keys():
                tensors[name].copy_(file.get_tensor(name))

    save()
    peer = {"safetensors: save": save, "safetensors: load": load}
    return save_and_load("200,000 tensors", tensors, folder) | peer


def main() -> None:
    suites = {suite.__name__: suite for suite in (layouts, values, many_tensors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", help="on the disk to time")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--suites", nargs="+", choices=suites, default=suites)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    print("| | Median, ms | Least | Most |\n|---|---|---|---|")
    for suite in flags.suites:
        with tempfile.TemporaryDirectory(dir=flags.dir) as folder:
            actions, times = suites[suite](Path(folder)), collections.defaultdict(list)
            for _ in range(flags.rounds):
                for name in random.sample(list(actions), len(actions)):
                    touched_memory(250_000_000).close()
                    start = time.perf_counter()
                    actions[name]()
                    times[name].append(1000 * (time.perf_counter() - start))
        for name in actions:
            spread = (f"{figure(times[name]):.1f}" for figure in (statistics.median, min, max))
            print("|", " | ".join([name, *spread]), "|", flush=True)


if __name__ == "__main__":
    main()
