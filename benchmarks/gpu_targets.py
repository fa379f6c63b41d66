"""Holds the stalls in the given result files to their targets. Exits with 1 if one is missed."""

import json
import statistics
import sys
from pathlib import Path


def main() -> bool:
    rows = [row for name in sys.argv[1:] for row in json.loads(Path(name).read_text())["results"]]
    seconds = {(row["case"], row["contender"]): statistics.median(row["seconds"]) for row in rows}
    for (case, contender), median in seconds.items():
        print(f"{case}, {contender}: {median * 1e3:.1f} ms")
    ratio = seconds["stall", "relight auto"] / seconds["stall", "raw pinned copy"]
    overlapped = seconds["overlapped_stall", "relight auto"]
    print(f"The stall is {ratio:.2f} times the pinned copy (target: at most 1.15).")
    print(f"The overlapped stall is {overlapped * 1e3:.1f} ms (target: under 10).")
    return bool(ratio <= 1.15 and overlapped < 0.010)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
