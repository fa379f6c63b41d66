"""Runs Relight and its peers in a new order in each round, and prints their times and ratios."""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ratios import print_ratios
from rounds import ALONE, HERE, ON_DISK, Rounds

SUITES = ["gpt2", "small", "scaling", "itself"]
WITH_STALLS = f"{ON_DISK},stall,overlapped_stall"
# Each state's workload, and its scale.
STATES = {
    "gpt2": ("gpt2", 1),
    "gpt2 / 10": ("gpt2", 0.1),
    "small": ("small", 1),
    "small / 10": ("small", 0.1),
    "rows": ("gpt2", 1),
    "columns": ("gpt2", 1),
}
# The contenders that share a launch. A peer has two where no one setting is the best in all cases.
PEERS = {
    "gpt2": [
        ("dcp-native", "dcp-safetensors"),
        ("torch_checkpointing-torch", "torch_checkpointing-safetensors"),
        ("adios2",),
        ("torch.save", "safetensors"),
    ],
    # With this many tensors, PyTorch's own format is the slower of the two in every case.
    "small": [("dcp-safetensors", "safetensors", "torch_checkpointing-safetensors"), ("adios2",)],
}
# What scripts/install-peers makes.
INSTALLED = HERE.parent / "build/peers"
NEEDS = {"adios2": INSTALLED / "adios2/installed", "torch_checkpointing": INSTALLED / "site"}


@dataclass(frozen=True)
class Launch:
    """Of peers.py if it names contenders, and else of relight-bench."""

    state: str
    flags: tuple[object, ...]
    contenders: tuple[str, ...] = ()


def launches_of(suite: str, other_file: Path) -> list[Launch]:
    # Alone, since in one round relight-bench gives its contenders their turns in a fixed order.
    gpt2 = Launch("gpt2", (*ALONE, f"{WITH_STALLS},end_step"))
    small = Launch("small", (*ALONE, ON_DISK))
    if suite == "gpt2":
        baselines = ("--io", "collective", "--against", "raw,fio,hdf5")
        peers = [Launch("gpt2", ("--cases", WITH_STALLS), names) for names in PEERS["gpt2"]]
        return [gpt2, Launch("gpt2", (*baselines, "--cases", f"{ON_DISK},stall")), *peers]
    if suite == "small":
        baselines = ("--io", "collective", "--against", "raw")
        peers = [Launch("small", ("--cases", ON_DISK), names) for names in PEERS["small"]]
        return [small, Launch("small", (*baselines, "--cases", ON_DISK)), *peers]
    if suite == "scaling":
        return [gpt2, small, Launch("gpt2 / 10", small.flags), Launch("small / 10", small.flags)]
    return [
        Launch("columns", (*ALONE, ON_DISK, "--shards", "columns")),
        Launch("rows", (*ALONE, f"{ON_DISK},stall", "--also-load", other_file)),
        Launch("rows", ("--cases", f"{ON_DISK},stall"), ("python", "python-dtensor")),
    ]


def python_for(contenders: list[str]) -> list[object]:
    if contenders == ["adios2"]:
        # Open MPI's UCX windows print an error at each open where there is no such network.
        return ["env", "-u", "PYTHONPATH", "OMPI_MCA_osc=^ucx", INSTALLED / "adios2/bin/python"]
    return [sys.executable]


class Comparison(Rounds):
    def __init__(
        self, directory: Path, suites: list[str], scale: float, without: list[str]
    ) -> None:
        super().__init__(directory)
        self.scale, self.without = scale, tuple(without)
        other_file = directory / "other.h5"
        # Suites share some launches, which a round then makes once.
        every = (launch for suite in suites for launch in launches_of(suite, other_file))
        self.launches = list(dict.fromkeys(every))
        # Ahead of the rounds, so that no launch depends on one before it.
        for state in {launch.state for launch in self.launches if launch.contenders}:
            kept = other_file if state == "rows" else directory / "unused.h5"
            self.bench(3, *self.workload(state), "--keep", kept, "--tensors", directory / state)
        (directory / "unused.h5").unlink(missing_ok=True)

    def workload(self, state: str) -> list[object]:
        name, scale = STATES[state]
        return ["--workload", name, "--scale", scale * self.scale]

    def run_round(self, dice: random.Random) -> None:
        """A time depends on what ran before it, so no contender keeps its place."""
        for launch in dice.sample(self.launches, len(self.launches)):
            if not launch.contenders:
                self.bench(2, *self.workload(launch.state), *launch.flags)
            elif names := [name for name in launch.contenders if not name.startswith(self.without)]:
                dice.shuffle(names)
                flags = ["--tensors", self.directory / launch.state, "--peers", ",".join(names)]
                self.launch(2, *python_for(names), HERE / "peers.py", *flags, *launch.flags)
            else:
                continue
            self.collect(launch.state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="a directory on the disk to time")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=SUITES, help="by default all")
    parser.add_argument(
        "--without",
        nargs="+",
        choices=["dcp", "torch_checkpointing", "adios2", "torch.save", "safetensors", "python"],
        default=[],
        help="contenders to leave out",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies every state's size")
    parser.add_argument("--seed", type=int, default=1, help="of the order")
    parser.add_argument("--json", type=Path, help="where every round's seconds go")
    args = parser.parse_args()
    missing = [peer for peer, path in NEEDS.items() if not path.exists()]
    for peer in missing:
        print(f"{peer} is left out, since scripts/install-peers has not installed it.\n")
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(NEEDS["torch_checkpointing"])])
    )

    dice = random.Random(args.seed)
    with tempfile.TemporaryDirectory(dir=args.dir) as directory:
        rounds = Comparison(Path(directory), args.suite, args.scale, args.without + missing)
        for number in range(1, args.rounds + 1):
            start = time.monotonic()
            rounds.run_round(dice)
            took = time.monotonic() - start
            print(f"round {number} of {args.rounds} took {took:.0f} s", file=sys.stderr, flush=True)
            if args.json:
                args.json.write_text(
                    json.dumps([[*key, times] for key, times in rounds.seconds.items()])
                )

    rounds.print_times()
    print_ratios(rounds.seconds)
    extra = max(
        extra
        for (_, case, contender), extra in rounds.memory.items()
        if case.endswith("save") and contender.startswith("relight")
    )
    print(f"A blocking save of Relight took at most {extra / 2**20:.0f} MiB beyond the state.")


if __name__ == "__main__":
    main()
