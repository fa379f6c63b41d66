"""Ways to say more about a tracked object."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class PerRank:
    """Each rank has its own `state`, of any shape. A load may assign to the attribute.

    A lenient load on another number of ranks calls `remap(saved, rank, world_size)` for this
    rank's state. `saved` lists the states of all ranks that saved, with None for one that had none.
    """

    state: Any
    remap: Callable[[list[Any], int, int], Any] | None = None


@dataclass(eq=False)
class Shard:
    """A tensor or an array that is the box at `offset` of a larger one of `shape`."""

    local: Any
    shape: Sequence[int]
    offset: Sequence[int]


@dataclass(eq=False)
class Renamed:
    """A module under other keys: a pipeline stage's `0.weight` may be `layers.6.weight`."""

    module: Any
    key: Callable[[str], str]


class WithoutBase:
    """What `relight.Trainable` is to the adapters."""

    module: Any
