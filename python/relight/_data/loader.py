"""A loader for a map-style dataset."""

from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._adapters.generators import DeclaredGenerators
from .._launch.world import Comm
from .._state.fingerprints import SCALARS
from .._state.walk import Walk
from .inspection import attributes_in
from .sampler import Order, Position, Tail, draw
from .streams import Streams


class DataLoader(Position):
    """PyTorch's loader for a map-style dataset, which resumes exactly in mid-epoch.

    Workers fetch ahead, but only a batch that was handed out counts as consumed. While a sample is
    fetched, the global generators of `random`, NumPy and PyTorch depend only on the seed, the epoch
    and its index. A batch is None if tail="uneven" leaves this rank no sample. Other keyword
    arguments, such as `pin_memory` and `persistent_workers`, are those of PyTorch's loader.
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
        from .workers import Prefetcher

        self._is_persistent = bool(loader_options.pop("persistent_workers", False))
        self._prefetcher = Prefetcher(dataset, collate_fn, num_workers, loader_options)
        self._size, self._has_workers = len(dataset), num_workers > 0
        super().__init__(
            self._size,
            streams,
            comm,
            global_batch=global_batch,
            seed=seed,
            order=order,
            tail=tail,
        )
        self.dataset = dataset
        self._expected: object = None
        self._as_workers_see_it: dict[str, Any] = {}

    def __iter__(self) -> Iterator[Any]:
        if not self._is_persistent:
            self._expected = None
        return super().__iter__()

    def __next__(self) -> Any:
        self._note_drawn()
        # An epoch begins, a load has moved the position, or the last call raised.
        if self._expected != (self._core.position, self._core.seed):
            self._restart()
        self._expected, epoch = None, self.epoch
        batch = self._prefetcher.take()
        self._core.skip()
        if self._is_persistent or self.epoch == epoch:
            self._expected = (self._core.position, self._core.seed)
        else:
            self._prefetcher.stop()
        return batch

    def _restart(self) -> None:
        if len(self.dataset) != self._size:
            _core.warn(
                f"the dataset now has {len(self.dataset)} samples, and its loader goes on with "
                f"the first {self._size}"
            )
        self._as_workers_see_it = self._scalars()
        # As if it were a sample's, with an index that none has.
        seed = _core.sample_seed(self._core.seed, self.epoch, 2**63 + self._rank)
        self._prefetcher.restart(
            _requests(self._core.copy(), self._streams, self._is_persistent), seed
        )

    def _scalars(self) -> dict[str, Any]:
        held = attributes_in({"dataset": self.dataset}) if self._has_workers else ()
        return {path: repr(one) if type(one) in SCALARS else type(one) for path, one in held}

    def _declare(self, entry: _core.Entry, walk: Walk) -> None:
        super()._declare(entry, walk)
        if not entry.loading:
            entry.declare_last(lambda: self._note_gaps(entry, walk))

    def _note_gaps(self, entry: _core.Entry, walk: Walk) -> None:
        for path, identity in self._prefetcher.used_generators.items():
            if self._has_workers or identity not in walk.shared(DeclaredGenerators):
                entry.note_gap(
                    f"{entry.label} draws from its own generator, {path}. Draw from the global "
                    "generators, which the loader seeds for each sample"
                )
        stale = self._scalars().items() - self._as_workers_see_it.items()
        if stale and self._expected:
            entry.note_gap(
                f"{min(path for path, _ in stale)} has changed since the workers of {entry.label} "
                "started, and only those of a resumed job would see that"
            )

    def _note_loaded(self, has_loop_to_end: bool) -> None:
        super()._note_loaded(has_loop_to_end)
        self._expected = None


def _requests(
    sampler: _core.Sampler, streams: Streams | None, endless: bool
) -> Iterator[tuple[int, int, Any]]:
    epoch = sampler.position[0]
    while endless or sampler.position[0] == epoch:
        yield sampler.seed, sampler.position[0], draw(sampler, streams)
