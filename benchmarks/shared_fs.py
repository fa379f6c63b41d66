"""Times every mode, fio and DCP from two hosts, round after round.

Run it through scripts/on-shared-fs.
"""

import argparse
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

from rounds import Rounds

HOSTS = ["host-a", "host-b"]
CASES = ["save", "cold_load"]
MODES = ["auto", "direct", "gather", "collective"]
STATES: dict[str, list[object]] = {
    "444 small tensors": ["--scale", 0.001, "--rounds", 9],
    "500 MB": ["--scale", 0.335, "--rounds", 1],
    "20,000 tensors": ["--workload", "small", "--rounds", 1],
}
FIO_SETTINGS = {
    "fio buffered": "--ioengine=psync",
    "fio direct": "--ioengine=libaio --direct=1 --iodepth=8",
}


class RoundsOnTwoHosts(Rounds):
    def __init__(self, directory: Path, ranks: int) -> None:
        super().__init__(directory)
        self.ranks = ranks

    def launcher(self, ranks: int) -> list[object]:
        return ["mpirun", "--host", ",".join(f"{host}:{ranks // 2}" for host in HOSTS), "-n", ranks]

    def modes(self, state: str, first: int) -> None:
        # Each takes its turn at being the first, which meets colder servers.
        order = ",".join(MODES[first:] + MODES[:first])
        flags = ["--io", order, "--against", "none", "--cases", ",".join(CASES), *STATES[state]]
        self.launch(self.ranks, "relight-bench", "--tensors", self.directory / "tensors", *flags)
        self.collect(state)

    def dcp(self, state: str, peer: str) -> None:
        flags = ["--tensors", self.directory / "tensors", "--cases", ",".join(CASES)]
        peers = Path(__file__).with_name("peers.py")
        self.launch(self.ranks, sys.executable, peers, "--peers", peer, *flags)
        self.collect(state)

    def fio(self, state: str, total_bytes: int) -> None:
        """Both hosts at once, with a file for each rank."""
        for contender, settings in FIO_SETTINGS.items():
            # A host may take a second to forget a file that had the name before.
            name = f"fio-{uuid.uuid4()}-$HOSTNAME"
            for case, direction in zip(CASES, ["write", "read"], strict=True):
                command = (
                    f"cd $SHARED && fio --name={name} --rw={direction} --bs=1M {settings} "
                    f"--size={total_bytes // self.ranks} --numjobs={self.ranks // 2} --end_fsync=1 "
                    "--group_reporting --output-format=json"
                )
                jobs = [subprocess.Popen(["on", h, command], stdout=subprocess.PIPE) for h in HOSTS]
                reports = [json.loads(job.communicate()[0])["jobs"][0] for job in jobs]
                slowest = max(report[direction]["runtime"] for report in reports)
                self.seconds[state, case, contender].append(slowest / 1000)
            for path in Path(os.environ["SHARED"]).glob("fio-*"):
                path.unlink()


def print_ratios(rounds: Rounds) -> None:
    print("| State | Case | Ratio of medians | |\n|---|---|---|---|")
    for state, case in sorted({key[:2] for key in rounds.seconds if key[1] in CASES}):
        time = {mode: rounds.median(state, case, f"relight {mode}") for mode in MODES}
        ratios = {
            "time of auto over the best mode": time["auto"] / min(time[m] for m in MODES[1:]),
            "time of collective over direct": time["collective"] / time["direct"],
        }
        for peer in ["fio", "dcp"]:
            if any(key[0] == state and key[2].startswith(peer) for key in rounds.seconds):
                ratios[f"speed of auto over {peer}"] = (
                    rounds.median(state, case, peer) / time["auto"]
                )
        for name, ratio in ratios.items():
            print(f"| {state} | {case} | {name} | {ratio:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ranks", type=int, default=2, help="an even number")
    args = parser.parse_args()
    # The peers need PyTorch, which is too slow where NFS runs: under emulation.
    has_peers = os.environ["FILE_SYSTEM"] == "gluster"
    rounds = RoundsOnTwoHosts(Path(os.environ["SHARED"]), args.ranks)
    for number in range(args.rounds):
        print(f"round {number + 1} of {args.rounds}", file=sys.stderr, flush=True)
        first = number % len(MODES)
        rounds.modes("444 small tensors", first)
        rounds.modes("500 MB", first)
        if has_peers:
            rounds.fio("500 MB", json.loads((rounds.directory / "out").read_text())["bytes"])
            rounds.dcp("500 MB", "dcp-safetensors,dcp-native")
            rounds.modes("20,000 tensors", first)
            rounds.dcp("20,000 tensors", "dcp-safetensors")
    rounds.print_times()
    print_ratios(rounds)


if __name__ == "__main__":
    main()
