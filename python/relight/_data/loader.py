"""The loaders as users make them. PyTorch is imported only then."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .. import _core
from .._adapters.generators import DeclaredGenerators
from .._errors import UsageError
from .._launch.world import Comm
from .._state.walk import Walk
from .inspection import first_difference, outline_of
from .position import Position
from .sampler import Order, Sampled, Tail, draw
from .streams import Streams


class DataLoader(Sampled):
    """A loader whose global batches do not depend on the ranks and workers, and which resumes
    exactly in mid-epoch. docs/data.md has its three forms.

    `dataset` is a map-style dataset. With `weights` it is a list of them, which are mixed. With
    `lanes` it is a function, and `dataset(lane, lanes)` gives each lane's iterable.

    Workers fetch ahead, but only a batch that was handed out counts as consumed. While a sample is
    fetched, the global generators of `random`, NumPy and PyTorch depend only on the seed and the
    sample's place. A batch is None if this rank has no sample of it. Other keyword arguments, such
    as `pin_memory` and `persistent_workers`, are those of PyTorch's loader.
    """

    def __new__(cls, *arguments: Any, lanes: int | None = None, **options: Any) -> Any:
        if lanes is None or cls is not DataLoader:
            return super().__new__(cls)
        from .lanes import LaneLoader

        DataLoader.register(LaneLoader)
        return LaneLoader(*arguments, lanes=lanes, **options)

    def __init__(
        self,
        dataset: Any,
        *,
        global_batch: int,
        seed: int = 0,
        order: Order = "torch",
        tail: Tail | None = None,
        drop_last: bool = False,
        weights: Sequence[float] | None = None,
        lanes: int | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        streams: Streams | None = None,
        comm: Comm = None,
        **loader_options: Any,
    ) -> None:
        from .workers import Prefetcher, joined

        if lanes is not None:
            raise UsageError("a subclass of relight.DataLoader takes no lanes")
        sizes = None
        if weights is not None:
            dataset, sizes = joined(dataset)
        self._is_persistent = bool(loader_options.pop("persistent_workers", False))
        self._prefetcher = Prefetcher(dataset, collate_fn, num_workers, loader_options)
        self._size, self._has_workers = len(dataset), num_workers > 0
        options = {"seed": seed, "order": order, "tail": tail, "drop_last": drop_last}
        super().__init__(
            sizes or self._size, weights, streams, comm, global_batch=global_batch, **options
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
        self._as_workers_see_it = self._outline()
        # As if it were a sample's, with an index that none has.
        seed = _core.sample_seed(self._core.seed, self.epoch, 2**63 + self._rank)
        is_mixture = self._length is None
        self._prefetcher.restart(
            _requests(self._core.copy(), self._streams, self._is_persistent, is_mixture), seed
        )

    def _outline(self) -> dict[str, Any]:
        return outline_of(self.dataset) if self._has_workers else {}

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
        stale = first_difference(self._as_workers_see_it, self._outline())
        if stale and self._expected:
            entry.note_gap(
                f"{stale} has changed since the workers of {entry.label} started, and only those "
                "of a resumed job would see that"
            )

    def _note_loaded(self, has_loop_to_end: bool) -> None:
        super()._note_loaded(has_loop_to_end)
        self._expected = None


def resumable(loader: Iterable[Any], *, comm: Comm = None) -> Any:
    """Makes a loader that you already have trackable, and exact in mid-epoch on the same ranks.

    Use the result in its place. It gives the same batches and has the loader's attributes, and
    `epoch` and `epochs` as Relight's own loaders do. Each `for` over it is a new epoch, but the
    first after a load goes on where the checkpoint was. docs/data.md says when that needs a replay.
    """
    from .resumable import Resumable

    return loader if isinstance(loader, Position) else Resumable(loader, comm)


def _requests(
    sampler: _core.Sampler, streams: Streams | None, endless: bool, is_mixture: bool
) -> Iterator[tuple[int, int, Any]]:
    """A mixture stays in epoch 0, so its samples are seeded with the place of their batch."""
    epoch = sampler.position[0]
    while endless or sampler.position[0] == epoch:
        yield sampler.seed, sampler.position[2 if is_mixture else 0], draw(sampler, streams)
