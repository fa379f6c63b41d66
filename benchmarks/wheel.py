"""Times the wheel against the source build, its import, and relight.open against h5py.

Run it through scripts/with-wheel.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import relight
from rounds import ALONE, HERE, ON_DISK, Rounds

IMPORT = (
    "import time, numpy; t = time.perf_counter(); import relight; print(time.perf_counter() - t)"
)


def time_reading(rounds: Rounds, path: Path) -> None:
    for name in ("small", "large"):
        for contender, reader in (("relight.open", relight.open), ("h5py", h5py.File)):
            start = time.perf_counter()
            with reader(path) as file:
                file[f"/state/{name}" if contender == "h5py" else name][...]
            rounds.seconds[f"{name} of 1 GB", "read", contender].append(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as directory:
        rounds = Rounds(Path(directory))
        path, dice = rounds.directory / "1GB.h5", np.random.default_rng(1)
        state = {f"layer{number}": dice.random(500_000) for number in range(200)}
        relight.save(
            path, state | {"small": dice.random(500_000), "large": dice.random(25_000_000)}
        )
        rounds.bench(2, "--tensors", rounds.directory / "tensors", *ALONE, "warm_load")
        # Both beside the same PyTorch and MPI.
        python = HERE.parent / ".toolchain/bin/python"
        builds = {"source": HERE.parent / "build/python", "wheel": rounds.directory / "site"}
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, str(builds["wheel"]), os.environ["WHEEL"]], check=True)
        for number in range(args.rounds):
            for build in sorted(builds, reverse=number % 2 == 1):
                flags = ["--tensors", rounds.directory / "tensors", "--cases", ON_DISK]
                program = ["env", f"PYTHONPATH={builds[build]}", python, HERE / "peers.py"]
                rounds.launch(2, *program, "--peers", "python", *flags)
                rounds.collect(build)
            seconds = float(subprocess.check_output([sys.executable, "-c", IMPORT]))
            rounds.seconds["wheel", "import", "python"].append(seconds)
            for _ in range(3):
                time_reading(rounds, path)
    rounds.print_times()


if __name__ == "__main__":
    main()
