"""Times saves and loads of one device's tensors from Python, beside DCP, the link and the disk.

A time ends when the user's stream is free again. The medians of interleaved rounds go to --json.
"""

import argparse
import json
import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

import relight
from contenders import Dcp
from peers import timed
from states import Specs, bytes_of, checksums

LAYER_SHAPES = {"weight": [2560, 4096], "bias": [2560]}
BLOCK_BYTES = 16 << 20


def specs_of(gigabytes: float) -> Specs:
    layers = max(round(gigabytes * 1e9 / (4 * 2560 * 4097)), 1)
    return [
        {"name": f"{layer}.{name}", "dtype": "float32", "shape": shape, "split": None}
        for layer in range(layers)
        for name, shape in LAYER_SHAPES.items()
    ]


class Raw:
    """The link alone, and the disk alone."""

    def __init__(self, state: dict[str, torch.Tensor], path: Path, device: str) -> None:
        self.tensors, self.path = [bytes_of(one) for one in state.values()], path
        sizes = [len(one) for one in self.tensors]
        self.flat = torch.zeros(sum(sizes), dtype=torch.uint8, pin_memory=device == "cuda")
        self.parts = self.flat.split(sizes)  # type: ignore[no-untyped-call]
        self.blocks = [one.numpy() for one in self.flat.split(BLOCK_BYTES)]  # type: ignore[no-untyped-call]

    def copy(self) -> None:
        for part, tensor in zip(self.parts, self.tensors, strict=True):
            part.copy_(tensor, non_blocking=True)

    def write(self) -> None:
        with self.path.open("wb") as file:
            for block in self.blocks:
                file.write(block)
                # Starts the writeback, as a save does.
                os.posix_fadvise(file.fileno(), file.tell() - len(block), 0, os.POSIX_FADV_DONTNEED)
            file.flush()
            os.fsync(file.fileno())

    def read(self) -> None:
        with self.path.open("rb") as file:
            for block in self.blocks:
                file.readinto(block)


def drop_from_cache(directory: Path) -> None:
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(args: argparse.Namespace, data: Path) -> dict[str, list[float]]:
    end = time.monotonic() + args.seconds
    dcp = Dcp("dcp-native", specs_of(args.gigabytes), data, args.device)
    raw, path, state = (
        Raw(dcp.state, data / "raw", args.device),
        data / "a.h5",
        {"state": dcp.state},
    )
    expected = checksums(dcp.state)
    # Each save with the cold load of what it wrote, if that is timed.
    cases: list[dict[str, Callable[[], object]]] = [
        {"pinned copy": raw.copy},
        {"stall": lambda: relight.save_async(path, state)},
        {"overlapped stall": lambda: relight.save_async(path, state, overlapped=True)},
        {"DCP's stall": dcp.start_save},
        {"save": lambda: relight.save(path, state), "load": lambda: relight.load(path, state)},
        {"write": raw.write, "read": raw.read},
        {"DCP's save": dcp.save, "DCP's load": dcp.load},
    ]
    times = defaultdict(list)
    for number in range(args.rounds + 1):
        start = time.monotonic()
        # The first round only allocates the staging areas.
        for case in cases if number else cases[:4]:
            shutil.rmtree(data, ignore_errors=True)
            data.mkdir()
            os.sync()
            for name, action in case.items():
                drop_from_cache(data)
                for tensor in dcp.state.values() if name.endswith("load") else ():
                    tensor.zero_()
                seconds = timed(action)
                if number:
                    times[name].append(seconds)
                    # Now, since a slow disk may keep it from ending in time.
                    medians = {key: statistics.median(one) for key, one in times.items()}
                    args.json.write_text(json.dumps(medians))
                if name.endswith("load") and number == 1 and checksums(dcp.state) != expected:
                    raise SystemExit(f"{name} gave other data than was saved.")
        if number and 2 * time.monotonic() - start > end:
            break
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--seconds", type=float, default=240, help="no round begins that would end later"
    )
    parser.add_argument("--dir", type=Path, required=True, help="a directory on the disk to time")
    parser.add_argument("--json", type=Path, required=True)
    args = parser.parse_args()
    torch.serialization.set_crc32_options(False)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    data = args.dir / f"device-{os.getpid()}"
    try:
        times = measure(args, data)
    finally:
        shutil.rmtree(data, ignore_errors=True)
        dist.destroy_process_group()
    for name, seconds in times.items():
        print(f"{name}:", *(f"{one:.4f}" for one in seconds))


if __name__ == "__main__":
    main()
