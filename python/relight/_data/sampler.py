"""The position in data that has an index."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from .. import _core
from .._errors import UsageError
from .._launch.world import Comm, communicator
from .._run.run import Run
from .._state.notes import exchange_note
from .._state.walk import Walk
from .position import Position
from .streams import StreamBatches, Streams

Order = Literal["torch", "streaming", "sequential"]
Tail = Literal["pad", "drop", "uneven"]


def _sources(sizes: Any, weights: Sequence[float]) -> list[list[Any]]:
    if not isinstance(sizes, Sequence) or not 0 < len(sizes) == len(weights):
        raise UsageError("a mixture takes a list of sources, and one weight for each")
    return [[size, float(weight)] for size, weight in zip(sizes, weights, strict=True)]


class Sampled(Position):
    """A place in the epoch's global order, so it resumes on any ranks and with any batch size."""

    def __init__(
        self,
        size: int | Sequence[int],
        weights: Sequence[float] | None,
        streams: Streams | None,
        comm: Comm,
        **options: Any,
    ) -> None:
        if streams and options["tail"] not in (None, "uneven"):
            raise UsageError("batches are the same on any number of ranks only with tail='uneven'")
        options |= {"size": size} if weights is None else {"sources": _sources(size, weights)}
        options |= {"tail": "uneven"} if streams else {}
        ranks = communicator(comm)
        self._core = _core.Sampler(ranks, options)
        self._streams, self._rank = streams, ranks.rank
        self._length: int | None = None
        """None for a mixture."""
        if weights is None:
            batches, rest = divmod(options["size"], options["global_batch"])
            has_more = rest >= (ranks.size if options["tail"] == "drop" else 1)
            self._length = int(batches + (has_more and not options["drop_last"]))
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
        if self._length is None:
            raise TypeError("a mixture never ends, so it has no length")
        return self._length

    def __bool__(self) -> bool:
        return True

    def epochs(self, count: int) -> Iterator[int]:
        if self._length is None:
            raise UsageError("a mixture never ends, so count its steps and not its epochs")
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

    def _join(self, run: Run, sets_epoch: bool) -> None:
        if sets_epoch:
            run._open()[0].follow(self._core)

    def _is_in_mid_epoch(self) -> bool:
        return self._core.position[1] > 0

    def _batches_left(self) -> int | None:
        sampler, count = self._core.copy(), 0
        while self._length and sampler.position[0] == self.epoch:
            sampler.skip()
            count += 1
        return count or None

    def _is_in_loop(self) -> bool:
        return self._is_in_mid_epoch() or self._epoch_of_loop is not None

    def _note_drawn(self) -> None:
        self._has_loop_to_end = False
        super()._note_drawn()

    def _declare(self, entry: _core.Entry, walk: Walk) -> None:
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


class Sampler(Sampled):
    """Gives this rank's indices of each global batch, by default in DistributedSampler's order.

    With `weights` and a list of sizes, it mixes so many sources without end. Its indices then count
    through the sources one after the other, as those of PyTorch's `ConcatDataset` do.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        global_batch: int,
        seed: int = 0,
        order: Order = "torch",
        tail: Tail | None = None,
        drop_last: bool = False,
        weights: Sequence[float] | None = None,
        streams: Streams | None = None,
        comm: Comm = None,
    ) -> None:
        options = {"seed": seed, "order": order, "tail": tail, "drop_last": drop_last}
        super().__init__(size, weights, streams, comm, global_batch=global_batch, **options)

    def __next__(self) -> Any:
        self._note_drawn()
        return draw(self._core, self._streams)


def draw(sampler: _core.Sampler, streams: Streams | None) -> list[int] | StreamBatches:
    return streams.split(sampler.next_global()) if streams else sampler.next()
