"""Groups of options. Times are in seconds, and None leaves the default."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Path = str | os.PathLike[str]
Io = Literal["auto", "direct", "gather", "collective"]
Match = Literal["strict", "lenient"]
Verify = Literal["while_reading", "first"]
Settings = Literal["saved", "new"]
NewRanks = Literal["fresh_streams", "copy_rank_0"]


@dataclass(frozen=True, kw_only=True)
class Interval:
    """Whichever is set, and whichever comes first."""

    steps: int = 0
    seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Keep:
    """A checkpoint stays if any rule wants it. With no rule, nothing is deleted."""

    last: int = 0
    best: int = 0
    metric: str = ""
    higher_is_better: bool = False
    promote_every: int = 0


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """Frequent checkpoints that only serve to lose less work. Two stay."""

    every: int | Interval
    directory: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Local:
    """Copies on the job's own hosts. Each holds its part and a partner's, in `directory`."""

    every: int | Interval = 1
    directory: Path = "/dev/shm"


@dataclass(frozen=True, kw_only=True)
class Background:
    overlapped: bool = False
    """Copies parameters and optimizer state behind the next forward and backward pass."""
    when_busy: Literal["wait", "skip"] = "wait"
    memory_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Signals:
    stop: Sequence[int] | None = None
    """Save and stop, to be run again. By default SIGUSR1 and SIGTERM."""
    save: Sequence[int] | None = None
    """Save and go on. By default SIGUSR2."""


@dataclass(frozen=True, kw_only=True)
class IoTuning:
    """What is not set comes from the variables RELIGHT_ALIGNMENT, _THREADS and _HINTS."""

    alignment_bytes: int | None = None
    threads: int | None = None
    hints: Mapping[str, str] | None = None
    visibility_timeout: float | None = None
    collective_timeout: float | None = None


def for_core(**options: object) -> dict[str, Any]:
    return {name: _plain(option) for name, option in options.items()}


def _plain(option: object) -> object:
    if dataclasses.is_dataclass(option):
        return for_core(**vars(option))
    if isinstance(option, os.PathLike):
        return os.fsencode(option)
    if isinstance(option, Mapping):
        return dict(option)
    if isinstance(option, range | set | frozenset):
        return sorted(option)
    return option
