"""Sets times against each other, and claims only the differences that the spread allows."""

import statistics
from collections.abc import Iterator

Key = tuple[str, str, str]  # the state, the case and the contender
Seconds = dict[Key, list[float]]
Pair = tuple[str, str, str, list[float], list[float]]  # state, case, name, our times and theirs

OURS = "relight auto"
# Each stands for the contenders whose names start so. The one with the best median counts.
PEERS = [
    "raw",
    "fio",
    "plain HDF5",
    "dcp",
    "torch_checkpointing",
    "adios2",
    "torch.save",
    "safetensors",
]
CASES = ["save", "cold_load", "warm_load", "stall", "overlapped_stall"]


def verdict(ours: list[float], theirs: list[float]) -> str:
    if min(len(ours), len(theirs)) < 2:
        return "no spread yet"
    if max(ours) < min(theirs):
        return "ahead"
    return "behind" if min(ours) > max(theirs) else "within the spread"


def fastest(seconds: Seconds, state: str, case: str, peer: str) -> Key | None:
    keys = [key for key in seconds if key[:2] == (state, case) and key[2].startswith(peer)]
    return min(keys, key=lambda key: statistics.median(seconds[key]), default=None)


def against_peers(seconds: Seconds) -> Iterator[Pair]:
    for state in sorted({key[0] for key in seconds}):
        for case in CASES:
            ours = seconds.get((state, case, OURS))
            for peer in PEERS if ours else ():
                key = fastest(seconds, state, case, peer)
                if not key and case == "overlapped_stall":
                    key = fastest(seconds, state, "stall", peer)
                if ours and key:
                    name = key[2] if key[1] == case else f"{key[2]}, its plain stall"
                    yield state, case, name, ours, seconds[key]


def against_itself(seconds: Seconds) -> Iterator[Pair]:
    def pair(name: str, key: Key, base: Key, factor: int = 1) -> Iterator[Pair]:
        if key in seconds and base in seconds:
            yield key[0], key[1], name, seconds[key], [factor * one for one in seconds[base]]

    for case in CASES:
        rows = ("rows", case, OURS)
        yield from pair("columns over rows", ("columns", case, OURS), rows)
        yield from pair("python over C++", ("rows", case, "python"), rows)
        yield from pair("python-dtensor over C++", ("rows", case, "python-dtensor"), rows)
        yield from pair("a file from 3 ranks over own", ("rows", case, "relight, other file"), rows)
        for state in ("gpt2", "small"):
            whole, tenth = (state, case, OURS), (f"{state} / 10", case, OURS)
            yield from pair("the whole over ten times a tenth", whole, tenth, factor=10)
            yield from pair("collective over auto", (state, case, "relight collective"), whole)
    for state in ("rows", "columns", "gpt2", "small"):
        yield from pair("first over later", (state, "first_save", OURS), (state, "save", OURS))


def print_table(heading: str, pairs: list[Pair]) -> None:
    if not pairs:
        return
    print(f"| State | Case | {heading} | Medians | Least | Most | |\n|{'---|' * 7}")
    for state, case, name, ours, theirs in pairs:
        middle = statistics.median(ours) / statistics.median(theirs)
        ratios = [
            f"{one:.3g}" for one in (middle, min(ours) / max(theirs), max(ours) / min(theirs))
        ]
        print("|", " | ".join([state, case, name, *ratios, verdict(ours, theirs)]), "|")
    print()


def print_ratios(seconds: Seconds) -> None:
    print_table("Relight's time over that of", list(against_peers(seconds)))
    print_table("Relight's time", sorted(against_itself(seconds), key=lambda pair: pair[2]))
