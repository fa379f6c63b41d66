"""Launches the programs that take times, and gathers those of all rounds."""

import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from ratios import OURS, Key, Seconds

HERE = Path(__file__).resolve().parent
MPIRUN = HERE.parent / "scripts/mpirun-local"
ON_DISK = "save,cold_load,warm_load"
ALONE = ["--io", "auto", "--against", "none", "--cases"]


class Rounds:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.seconds: Seconds = defaultdict(list)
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

    def median(self, state: str, case: str, contender: str = OURS) -> float:
        """Of the fastest contender whose name starts so."""
        return min(
            statistics.median(times)
            for key, times in self.seconds.items()
            if key[:2] == (state, case) and key[2].startswith(contender)
        )

    def print_times(self) -> None:
        """The spread is the most less the least, as a share of the median."""
        print(f"| State | Case | Contender | Median | Least | Most | Spread |\n|{'---|' * 7}")
        for key, times in sorted(self.seconds.items()):
            median, least, most = statistics.median(times), min(times), max(times)
            figures = [f"{one:.3g}" for one in (median, least, most)]
            print("|", " | ".join([*key, *figures, f"{(most - least) / median:.0%}"]), "|")
        print()
