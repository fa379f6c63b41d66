"""Runs Relight and its peers in turn, round after round, and holds the medians to the targets."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
MPIRUN = HERE.parent / "scripts/mpirun-local"
ON_DISK = "save,cold_load,warm_load"
OURS = "relight auto"
ALONE = ["--io", "auto", "--against", "none", "--cases"]
FIGURES: list[Callable[[list[float]], float]] = [statistics.median, min, max]
Key = tuple[str, str, str]  # the state, the case and the contender


class Rounds:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.seconds: dict[Key, list[float]] = defaultdict(list)
        self.memory: dict[Key, int] = defaultdict(int)

    def bench(self, ranks: int, *flags: object) -> None:
        self.launch(ranks, "relight-bench", "--rounds", 1, *flags)

    def launcher(self, ranks: int) -> list[object]:
        return [MPIRUN, ranks]

    def launch(self, ranks: int, *command: object) -> None:
        words = [*self.launcher(ranks), *command, "--dir", self.directory]
        words += ["--json", self.directory / "out"]
        subprocess.run([str(word) for word in words], check=True, stdout=subprocess.DEVNULL)

    def collect(self, state: str) -> None:
        for row in json.loads((self.directory / "out").read_text())["results"]:
            key = (state, row["case"], row["contender"])
            self.seconds[key] += row["seconds"]
            self.memory[key] = max(self.memory[key], row.get("extra_memory_bytes", 0))

    def ours(self, state: str, *flags: object) -> None:
        self.bench(2, "--tensors", self.directory / "tensors", *flags)
        self.collect(state)

    def peers(self, state: str, *flags: object) -> None:
        tensors = ["--tensors", self.directory / "tensors"]
        self.launch(2, sys.executable, HERE / "peers.py", *tensors, *flags)
        self.collect(state)

    def against_itself(self) -> None:
        other = self.directory / "other.h5"
        if not other.exists():
            self.bench(3, "--keep", other)
        self.ours("columns", *ALONE, ON_DISK, "--shards", "columns")
        self.ours("rows", *ALONE, f"{ON_DISK},stall", "--also-load", other)
        self.peers("rows", "--peers", "python")

    def against_peers(self) -> None:
        alone = [*ALONE, ON_DISK]
        flags = ["--io", "auto,collective", "--against", "raw,fio,hdf5"]
        self.ours("gpt2", *flags, "--cases", f"{ON_DISK},stall,overlapped_stall,end_step")
        self.peers("gpt2")
        self.ours("gpt2 / 10", *alone, "--scale", 0.1)
        self.ours("small / 10", *alone, "--workload", "small", "--scale", 0.1)
        self.ours("small", *alone, "--workload", "small")
        # With this many tensors, DCP's own format is the slower of its two in every case.
        self.peers("small", "--cases", ON_DISK, "--peers", "dcp-safetensors,safetensors")

    def median(self, state: str, case: str, contender: str = OURS) -> float:
        """Of the fastest contender whose name starts so."""
        return min(
            statistics.median(times)
            for key, times in self.seconds.items()
            if key[:2] == (state, case) and key[2].startswith(contender)
        )

    def print_times(self) -> None:
        print("| State | Case | Contender | Median | Least | Most |\n|---|---|---|---|---|---|")
        for key, times in sorted(self.seconds.items()):
            figures = [f"{figure(times):.3g}" for figure in FIGURES]
            print("|", " | ".join([*key, *figures]), "|")
        print()


def print_targets(rounds: Rounds, suites: list[str]) -> None:
    time = rounds.median

    def line(name: str, value: float, target: str, met: bool) -> None:
        print(f"| {name} | {value:.2f} | {target} | {'met' if met else 'MISSED'} |")

    def faster(state: str, case: str, peer: str, least: float, ours: str = OURS) -> None:
        peer_case = "stall" if case == "overlapped_stall" else case
        ratio = time(state, peer_case, peer) / time(state, case, ours)
        line(f"{state} {case}: speed of {ours} over {peer}", ratio, f">= {least}", ratio >= least)

    def at_most(name: str, value: float, most: float) -> None:
        line(name, value, f"<= {most}", value <= most)

    def slower(case: str, state: str, base: str, most: float, ours: str = OURS) -> None:
        ratio = time(state, case, ours) / time(base, case)
        at_most(f"{case}: time of {state} ({ours}) over {base}", ratio, most)

    print("| Ratio of medians | Measured | Target | |\n|---|---|---|---|")
    if "itself" in suites:
        for case in [*ON_DISK.split(","), "stall"]:
            slower(case, "rows", "rows", 1.1, ours="python")
            if case != "stall":
                slower(case, "columns", "rows", 1.5)
            if case.endswith("load"):
                slower(case, "rows", "rows", 1.1, ours="relight, other file")
    if "peers" not in suites:
        return
    for peer, least in [
        ("raw", 0.9),
        ("dcp", 1.3),
        ("torch.save", 1),
        ("safetensors", 1),
        ("plain HDF5", 1),
    ]:
        faster("gpt2", "save", peer, least)
    faster("gpt2", "save", "plain HDF5", 1.15, ours="relight collective")
    faster("gpt2", "cold_load", "dcp", 2)
    faster("gpt2", "cold_load", "safetensors", 1.5)
    faster("gpt2", "warm_load", "dcp", 4)
    faster("gpt2", "warm_load", "raw", 0.8)
    faster("gpt2", "stall", "raw", 0.8)
    faster("gpt2", "stall", "dcp", 2.5)
    faster("gpt2", "overlapped_stall", "dcp", 30)
    for case in ON_DISK.split(","):
        faster("small", case, "dcp", 15 if case == "save" else 25)
        faster("small", case, "safetensors", 1)
        slower(case, "gpt2", "gpt2 / 10", 12)
        slower(case, "small", "small / 10", 12)
    at_most("end_step, microseconds", time("gpt2", "end_step", "relight") * 1e6, 10)
    saves = [extra for (_, case, _), extra in rounds.memory.items() if case.endswith("save")]
    at_most("extra memory of a blocking save, MiB", max(saves) / 2**20, 256)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="a directory on the disk to time")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="where every round's seconds go")
    parser.add_argument("--suite", choices=["peers", "itself"], help="by default both")
    args = parser.parse_args()
    suites = [args.suite] if args.suite else ["peers", "itself"]
    with tempfile.TemporaryDirectory(dir=args.dir) as directory:
        rounds = Rounds(Path(directory))
        for number in range(args.rounds):
            print(f"round {number + 1} of {args.rounds}", file=sys.stderr, flush=True)
            for suite in suites:
                getattr(rounds, f"against_{suite}")()
            if args.json:
                args.json.write_text(
                    json.dumps([[*key, times] for key, times in rounds.seconds.items()])
                )

    rounds.print_times()
    print_targets(rounds, suites)


if __name__ == "__main__":
    main()
