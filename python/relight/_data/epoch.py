"""One `for` over a resumable loader, and what it takes to come back to the same place in it."""

import dataclasses
from typing import Any

from .loader_hooks import Fetches, Reports
from .loader_memory import Memory
from .randomness import States


@dataclasses.dataclass
class Shortcut:
    """A way to the place that needs no replay of the whole epoch."""

    skipped: int
    """So many batches need not be fetched."""
    reports: Reports
    """Of the workers, after those."""
    own_state: bytes | None = None
    """That of a `StatefulDataLoader`, which then does the skipping."""


@dataclasses.dataclass
class Epoch:
    number: int
    start: Memory
    reports: Reports
    """Those of persistent workers, at the start."""
    earlier: list["Epoch"]
    """Those that persistent workers must go through again, in order to be as they were."""
    offset: int = 0
    """So many samples of the global order were consumed on other ranks, or in other batches."""
    batches: int = 0
    is_whole: bool = False
    has_failed: bool = False
    """Whether a batch has raised, and the program went on."""
    before_last: States | None = None
    """The generators before the last batch, if the loader fetched the next one with that."""

    def __post_init__(self) -> None:
        self.fetches = Fetches(reports=dict(self.reports))

    def to_data(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"start": tuple(self.start), "earlier": [e.to_data() for e in self.earlier]}

    @staticmethod
    def from_data(fields: dict[str, Any]) -> "Epoch":
        earlier = list(map(Epoch.from_data, fields["earlier"]))
        rebuilt: dict[str, Any] = {"start": Memory(*fields["start"]), "earlier": earlier}
        return Epoch(**fields | rebuilt)


@dataclasses.dataclass
class Place:
    """All that a checkpoint has of a loader."""

    epoch: Epoch | None
    """The last one that was begun."""
    is_open: bool
    """Whether the next batch is of that one."""
    number: int
    """That of the next batch's epoch."""
    now: Memory
    workers_start: Memory | None
    """When the persistent workers were started, unless the first epoch to replay did that."""
    shortcut: Shortcut | None

    def to_data(self) -> dict[str, Any]:
        return vars(self) | {
            "epoch": self.epoch and self.epoch.to_data(),
            "now": tuple(self.now),
            "workers_start": self.workers_start and tuple(self.workers_start),
            "shortcut": self.shortcut and vars(self.shortcut),
        }

    @staticmethod
    def from_data(fields: dict[str, Any]) -> "Place":
        return Place(
            fields["epoch"] and Epoch.from_data(fields["epoch"]),
            fields["is_open"],
            fields["number"],
            Memory(*fields["now"]),
            fields["workers_start"] and Memory(*fields["workers_start"]),
            fields["shortcut"] and Shortcut(**fields["shortcut"]),
        )

    def memories(self) -> list[Memory]:
        epochs = [*self.epoch.earlier, self.epoch] if self.epoch else []
        first = [self.workers_start] if self.workers_start else []
        return [self.now, *first, *(epoch.start for epoch in epochs)]
