"""The position in the data."""

import abc
import sys
from collections.abc import Iterator
from typing import Any, Literal

from .. import _core
from .._errors import UsageError
from .._launch.world import Comm, communicator
from .._state import registry, usage
from .._state.notes import exchange_note
from .._state.walk import Walk
from .streams import StreamBatches, Streams

Order = Literal["torch", "streaming", "sequential"]
Tail = Literal["pad", "drop", "uneven"]


class Position(abc.ABC):
    """A place in the epoch's global order, so it resumes on any ranks and with any batch size."""

    def __init__(self, size: int, streams: Streams | None, comm: Comm, **options: Any) -> None:
        if streams and options["tail"] not in (None, "uneven"):
            raise UsageError("batches are the same on any number of ranks only with tail='uneven'")
        options |= {"size": size} | ({"tail": "uneven"} if streams else {})
        ranks = communicator(comm)
        self._core = _core.Sampler(ranks, options)
        self._streams, self._rank = streams, ranks.rank
        batches, rest = divmod(size, options["global_batch"])
        self._length = batches + (rest >= (ranks.size if options["tail"] == "drop" else 1))
        self._epoch_of_loop: int | None = None
        """That of the `for` over this that is under way."""
        self._counts_epochs = False
        self._has_loop_to_end = False
        """Whether it was loaded from the last batch of an epoch, inside `epochs`."""

    @property
    def epoch(self) -> int:
        """That of the next batch."""
        return self._core.position[0]

    @property
    def samples_seen(self) -> int:
        """On all ranks, in all epochs."""
        return self._core.position[3]

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return int(self._length)

    def epochs(self, count: int) -> Iterator[int]:
        """The epochs that are left of `count`, for a loop with `for batch in loader` inside it.

        A job that stopped at an epoch's last batch gets that epoch again, with no batch. So the
        code after the inner loop, such as a scheduler's step, runs once for every epoch.
        """
        self._counts_epochs = True
        try:
            for epoch in range(self.epoch - self._has_loop_to_end, count):
                yield epoch
                while self.epoch == epoch:  # the inner loop was left early
                    self._core.skip()
        finally:
            self._counts_epochs = False

    def __iter__(self) -> Iterator[Any]:
        """The rest of the current epoch. `next` goes on through the epochs."""
        has_ended, self._has_loop_to_end = self._has_loop_to_end and self._counts_epochs, False
        if has_ended:
            return
        epoch = self._epoch_of_loop = self.epoch
        try:
            while self.epoch == epoch:
                yield next(self)
        finally:
            if self._epoch_of_loop == epoch:
                self._epoch_of_loop = None

    @abc.abstractmethod
    def __next__(self) -> Any: ...

    def _note_drawn(self) -> None:
        self._has_loop_to_end = False
        torch = sys.modules.get("torch")
        if torch is None or torch.is_grad_enabled():  # else it serves a validation
            details = usage.note_use(self).details
            if details.get("steps", usage.steps) != usage.steps and self._core.position[1]:
                details["trains"] = True
            details["steps"] = usage.steps

    def _declare(self, entry: _core.Entry, walk: Walk) -> None:
        usage.use_of(self).is_tracked = True
        walk.holders.append(self)
        entry.native(self._core)
        is_at_end = self._epoch_of_loop == self.epoch - 1 or self._has_loop_to_end
        note = {"in_epochs": self._counts_epochs or self._has_loop_to_end} if is_at_end else None
        saved = exchange_note(entry, "epoch_end", note)
        if saved and not saved["in_epochs"]:
            entry.note_inexact(
                "it was saved at an epoch's last batch, so any code after that epoch's loop is "
                "skipped. `for epoch in loader.epochs(count)` runs it"
            )
        entry.on_loaded(lambda: self._note_loaded(bool(saved and saved["in_epochs"])))

    def _note_loaded(self, has_loop_to_end: bool) -> None:
        self._has_loop_to_end = has_loop_to_end


class Sampler(Position):
    """Gives this rank's indices of each global batch, by default in DistributedSampler's order."""

    def __init__(
        self,
        size: int,
        *,
        global_batch: int,
        seed: int = 0,
        order: Order = "torch",
        tail: Tail | None = None,
        streams: Streams | None = None,
        comm: Comm = None,
    ) -> None:
        super().__init__(
            size, streams, comm, global_batch=global_batch, seed=seed, order=order, tail=tail
        )

    def __next__(self) -> Any:
        self._note_drawn()
        return draw(self._core, self._streams)


def draw(sampler: _core.Sampler, streams: Streams | None) -> list[int] | StreamBatches:
    return streams.split(sampler.next_global()) if streams else sampler.next()


class _Adapter(registry.Adapter):
    def declare(self, thing: Position, entry: _core.Entry, walk: Walk) -> None:
        if not walk.generators_only:
            thing._declare(entry, walk)


def _name_untracked(entry: _core.Entry, walk: Walk) -> None:
    """One that is read in whole epochs between an optimizer's steps is taken for a validation's."""
    for thing in usage.untracked_since(walk.launch.since) if walk.launch else ():
        if not isinstance(thing, Position) or id(thing) in usage.reachable_from(walk.holders):
            continue
        trains = usage.use_of(thing).details.get("trains")
        if trains or thing._core.position[1] or thing._epoch_of_loop is not None:
            entry.note_gap(f"a relight.{type(thing).__name__} is in use and is not tracked")


registry.register(Position, _Adapter())
registry.last_steps.append(_name_untracked)
