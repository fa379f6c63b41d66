"""One lane of text for a language model: mixed by weight, packed into rows, and shuffled."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch


class PackedText:
    """Reads its share of each file without end, a line at a time. Its tokens are bytes."""

    def __init__(
        self, weights: dict[Path, float], lane: int, lanes: int, row: int, buffer: int
    ) -> None:
        self.weights, self.row, self.buffer = weights, row, buffer
        sizes = [path.stat().st_size for path in weights]
        if min(sizes) < lanes:
            raise ValueError(f"each text file needs {lanes} bytes or more")
        self.shares = [range(size * lane // lanes, size * (lane + 1) // lanes) for size in sizes]
        # All that changes is in here, and is up to date whenever a row is given.
        self.state: dict[str, Any] = {
            "offsets": [share.start for share in self.shares],
            "remainder": b"",
            "rows": [],
            "dice": random.Random(lane),
        }

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = state

    def next_line(self) -> bytes:
        paths, offsets = list(self.weights), self.state["offsets"]
        (source,) = self.state["dice"].choices(range(len(paths)), list(self.weights.values()))
        share = self.shares[source]
        with paths[source].open("rb") as file:
            file.seek(offsets[source])
            line = file.readline(share.stop - offsets[source])
        if not line:
            raise ValueError(f"{paths[source]} has become shorter")
        offsets[source] += len(line)
        if offsets[source] == share.stop:
            offsets[source] = share.start
        return bytes(line)

    def __iter__(self) -> Iterator[torch.Tensor]:
        state = self.state
        while True:
            while len(state["remainder"]) < self.row:
                state["remainder"] += self.next_line()
            state["rows"].append(state["remainder"][: self.row])
            state["remainder"] = state["remainder"][self.row :]
            if len(state["rows"]) >= self.buffer:
                row = state["rows"].pop(state["dice"].randrange(len(state["rows"])))
                yield torch.tensor(list(row))
