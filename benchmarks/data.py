"""Lanes beside PyTorch's loader with the same workers, and the time that lanes take to resume."""

import argparse
import collections
import functools
import itertools
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import data

import relight

LANES, BATCH, TOKENS = 12, 24, 256


class Rows(data.IterableDataset[torch.Tensor]):
    """Rows of tokens that cost almost nothing to make, so that the loader is what is timed."""

    def __init__(self, lane: int, lanes: int, buffer: int) -> None:
        self.buffer = buffer
        self.state: dict[str, Any] = {"next": lane, "rows": [], "dice": random.Random(lane)}

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = state

    def __iter__(self) -> Iterator[torch.Tensor]:
        state, rows = self.state, self.state["rows"]
        while True:
            state["next"] += 1
            row = torch.arange(state["next"], state["next"] + TOKENS)
            if len(rows) < self.buffer:
                rows.append(row)
                continue
            if rows:
                place = state["dice"].randrange(len(rows))
                row, rows[place] = rows[place], row
            yield row


def lanes(buffer: int, workers: int) -> Any:
    make_lane = functools.partial(Rows, buffer=buffer)
    return relight.DataLoader(make_lane, lanes=LANES, global_batch=BATCH, num_workers=workers)


def pytorch(buffer: int, workers: int) -> Any:
    return data.DataLoader(Rows(0, 1, buffer), BATCH, num_workers=workers)


def take(batches: Iterator[Any], count: int) -> None:
    collections.deque(itertools.islice(batches, count), maxlen=0)


def samples_a_second(make: Callable[[], Any], count: int = 2000) -> float:
    take(batches := iter(make()), 100)
    start = time.perf_counter()
    take(batches, count)
    return count * BATCH / (time.perf_counter() - start)


def seconds_to_resume(path: Path) -> float:
    """Until the workers have given batches, and not only those that the file holds."""
    loader = lanes(10_000, 2)
    start = time.perf_counter()
    relight.load(path, {"loader": loader})
    take(loader, 100)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    figures: dict[str, list[float]] = collections.defaultdict(list)
    cases = itertools.product(range(rounds), (0, 2), (0, 10_000), (lanes, pytorch))
    for _, workers, buffer, make in cases:
        name = f"samples a second, {workers} workers, buffers of {buffer}: {make.__name__}"
        figures[name].append(samples_a_second(functools.partial(make, buffer, workers)))
    with tempfile.TemporaryDirectory() as directory:
        paths = {step: Path(directory, f"{step}.h5") for step in (100, 100_000)}
        loader = lanes(10_000, 2)
        for step, path in paths.items():
            take(loader, step - loader.samples_seen // BATCH)
            start = time.perf_counter()
            relight.save(path, {"loader": loader})
            figures["seconds to save"].append(time.perf_counter() - start)
        del loader
        for _, (step, path) in itertools.product(range(rounds), paths.items()):
            figures[f"seconds to resume at step {step}"].append(seconds_to_resume(path))
    print("| | Median | Least | Most |\n|---|---|---|---|")
    for name, numbers in figures.items():
        spread = (f"{figure(numbers):.6g}" for figure in (statistics.median, min, max))
        print("|", " | ".join([name, *spread]), "|")


if __name__ == "__main__":
    main()
