"""The position in the data."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, Literal

from . import _core
from ._errors import UsageError
from ._streams import StreamBatches, Streams
from ._walk import Native
from ._world import Comm, communicator

Order = Literal["torch", "streaming", "sequential"]
Tail = Literal["pad", "drop", "uneven"]


class _Position(Native, abc.ABC):
    """A place in the epoch's global order, so it resumes on any ranks and with any batch size."""

    _core: _core.Sampler

    def __init__(self, size: int, streams: Streams | None, comm: Comm, **options: Any) -> None:
        if streams and options["tail"] not in (None, "uneven"):
            raise UsageError("batches are the same on any number of ranks only with tail='uneven'")
        options |= {"size": size} | ({"tail": "uneven"} if streams else {})
        ranks = communicator(comm)
        self._core = _core.Sampler(ranks, options)
        self._streams = streams
        batches, rest = divmod(size, options["global_batch"])
        self._length = batches + (rest >= (ranks.size if options["tail"] == "drop" else 1))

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

    def __iter__(self) -> Iterator[Any]:
        """The rest of the current epoch. `next` goes on through the epochs."""
        epoch = self.epoch
        while self.epoch == epoch:
            yield next(self)

    @abc.abstractmethod
    def __next__(self) -> Any: ...


class Sampler(_Position):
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
        return _draw(self._core, self._streams)


class DataLoader(_Position):
    """PyTorch's loader for a map-style dataset, which resumes exactly in mid-epoch.

    Workers fetch ahead, but only a batch that was handed out counts as consumed. While a sample is
    fetched, the global generators of `random`, NumPy and PyTorch depend only on the seed, the epoch
    and its index. A batch is None if tail="uneven" leaves this rank no sample. Other keyword
    arguments, such as `pin_memory` and `prefetch_factor`, go to `torch.utils.data.DataLoader`.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        global_batch: int,
        seed: int = 0,
        order: Order = "torch",
        tail: Tail | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        streams: Streams | None = None,
        comm: Comm = None,
        **loader_options: Any,
    ) -> None:
        from ._torch.loader import Prefetcher

        self._prefetcher = Prefetcher(dataset, collate_fn, num_workers, loader_options)
        super().__init__(
            len(dataset),
            streams,
            comm,
            global_batch=global_batch,
            seed=seed,
            order=order,
            tail=tail,
        )
        self.dataset = dataset
        self._expected: object = None

    def __next__(self) -> Any:
        # A load has moved the position, or the last call raised.
        if self._expected != (self._core.position, self._core.seed):
            self._prefetcher.restart(_requests(self._core.copy(), self._streams))
        self._expected = None
        batch = self._prefetcher.take()
        self._core.skip()
        self._expected = (self._core.position, self._core.seed)
        return batch


def _draw(sampler: _core.Sampler, streams: Streams | None) -> list[int] | StreamBatches:
    return streams.split(sampler.next_global()) if streams else sampler.next()


def _requests(sampler: _core.Sampler, streams: Streams | None) -> Iterator[tuple[int, int, Any]]:
    while True:
        yield sampler.seed, sampler.position[0], _draw(sampler, streams)
