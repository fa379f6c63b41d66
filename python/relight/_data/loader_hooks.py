"""Reaches into the iterator of a PyTorch loader, to skip indices and to see what fetching changes.

The loader itself stays as the user made it: its iterator is made from a copy.
"""

import collections
import contextlib
import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data

from .._adapters import register_frameworks
from .._state import usage
from .inspection import Scalars, attributes_in, outline_of
from .loader_order import batches_after, is_from_library, samplers_of
from .packing import pack, unpack
from .randomness import GLOBAL, Continuation, own_generators, set_states, states_of
from .workers import outlive_job_signals

Reports = dict[int, bytes]
"""By worker: the states of those of its generators that have moved since it started."""
_END = object()


@dataclasses.dataclass
class Fetches:
    """What has happened in the batches of one epoch that have left PyTorch's iterator."""

    count: int = 0
    reports: Reports = dataclasses.field(default_factory=dict)
    changed_by_fetching: str | None = None
    changed_by_program: str | None = None
    """Attributes of the dataset."""
    has_drawn_here: bool = False
    """From the global generators of this process. It is noted only for `StatefulDataLoader`."""

    def __post_init__(self) -> None:
        self.rounds = collections.deque([(self.count, dict(self.reports))], maxlen=4)
        """The last few counts at which it was worker 0's turn, with the reports then."""


class _WorkerSide:
    def __init__(self, base: Any, reports: Reports) -> None:
        self._collate, self._users_start = base.collate_fn, base.worker_init_fn
        self._parent, self._reports = os.getpid(), reports

    def start(self, worker: int) -> None:
        outlive_job_signals(self._parent)
        register_frameworks()
        if self._users_start:
            self._users_start(worker)
        info: Any = data.get_worker_info()
        held = {"dataset": info.dataset, "collate_fn": self._collate}
        self._generators = GLOBAL | own_generators(attributes_in(held))
        self._worker, self._scalars = worker, Scalars(held)
        self._first = states_of(self._generators)
        if worker in self._reports:
            set_states(self._generators, unpack(self._reports[worker]))

    def collate(self, samples: Any) -> tuple[Any, int, bytes | None, str | None]:
        batch = self._collate(samples)
        now = states_of(self._generators).items()
        moved = {path: state for path, state in now if state != self._first[path]}
        return batch, self._worker, pack(moved) if moved else None, self._scalars.changed()


class _Indices:
    """Stands for the sampler. Persistent workers keep it from epoch to epoch."""

    def __init__(self, source: Any, is_known: bool) -> None:
        self.source, self.skipped, self._is_known = source, 0, is_known
        self.skip_now: Callable[[], object] = lambda: None

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Any]:
        indices = iter(self.source)
        if not self._is_known:
            continuation, plain = Continuation(), indices
            indices = _until_end(lambda: continuation(next, plain, _END))
        skipping = itertools.islice(indices, self.skipped)

        def skip() -> None:
            collections.deque(skipping, maxlen=0)

        self.skip_now = skip

        def after_skipping() -> Iterator[Any]:
            skip()
            yield from indices

        return after_skipping()


def _until_end(take: Callable[[], Any]) -> Iterator[Any]:
    """`iter(take, _END)` would compare arrays with it."""
    while (item := take()) is not _END:
        yield item


class _Watched:
    """Stands for PyTorch's iterator."""

    def __init__(self, iterator: Any, base: Any, fetches: Fetches) -> None:
        self._iterator, self.fetches, self._workers = iterator, fetches, base.num_workers
        self._held = {"dataset": base.dataset, "collate_fn": base.collate_fn}
        self._scalars: Scalars | None = None
        self._watches_draws = hasattr(base, "state_dict")
        usage.use_of(iterator).is_tracked = True

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_iterator"), name)

    def __iter__(self) -> "_Watched":
        return self

    def __len__(self) -> int:
        return len(self._iterator)

    def __next__(self) -> Any:
        fetches = self.fetches
        try:
            return self._from_worker(fetches) if self._workers else self._from_here(fetches)
        finally:  # a batch that raises has had its turn too
            fetches.count += 1
            if fetches.count % max(self._workers, 1) == 0:
                fetches.rounds.append((fetches.count, dict(fetches.reports)))

    def _from_worker(self, fetches: Fetches) -> Any:
        batch, worker, report, changed = next(self._iterator)
        if report:
            fetches.reports[worker] = report
        fetches.changed_by_fetching = fetches.changed_by_fetching or changed
        return batch

    def _from_here(self, fetches: Fetches) -> Any:
        self._scalars = self._scalars or Scalars(self._held)
        fetches.changed_by_program = self._scalars.changed() or fetches.changed_by_program
        before = self._watches_draws and states_of(GLOBAL)
        batch = next(self._iterator)
        fetches.has_drawn_here |= bool(before) and before != states_of(GLOBAL)
        fetches.changed_by_fetching = self._scalars.changed() or fetches.changed_by_fetching
        return batch


class Hooks:
    def __init__(self, base: Any) -> None:
        self._base = base
        self._indices = None
        if not isinstance(base.dataset, data.IterableDataset):
            is_known = all(map(is_from_library, samplers_of(base)))
            self._indices = _Indices(base._index_sampler, is_known)
        self.as_workers_see_it: dict[str, object] = {}
        """The dataset, when they started."""
        self.stop_workers()

    def stop_workers(self) -> None:
        if hasattr(self._base, "load_state_dict"):
            self._base.load_state_dict({})
            self._base.next_iter_state = None
        self._base._iterator = None

    def has_workers_waiting(self) -> bool:
        return bool(self._base.persistent_workers and self._base._iterator is not None)

    @contextlib.contextmanager
    def installed(self, fetches: Fetches, offset: int, own_state: Any = None) -> Iterator[None]:
        """An iterator that is made meanwhile skips `fetches.count` batches, and adds to that."""
        base, indices = self._base, self._indices
        if isinstance(base._iterator, _Watched) and base.persistent_workers:
            base._iterator.fetches = fetches
        if indices is not None:
            indices.source, indices.skipped = batches_after(base, offset), fetches.count
        vars(base)["_get_iterator"] = lambda: self._make_iterator(fetches, own_state)
        try:
            yield
            if indices is not None:
                indices.skip_now()
        finally:
            del vars(base)["_get_iterator"]
            if indices is not None:
                indices.source, indices.skipped = base._index_sampler, 0

    def _make_iterator(self, fetches: Fetches, own_state: Any) -> _Watched:
        base = self._base
        twin = copy.copy(base)
        if self._indices is not None:
            vars(twin)["sampler" if base.batch_sampler is None else "batch_sampler"] = self._indices
        if base.num_workers:
            side = _WorkerSide(base, dict(fetches.reports))
            vars(twin).update(collate_fn=side.collate, worker_init_fn=side.start)
            self.as_workers_see_it = outline_of(base.dataset)
        if own_state:
            twin.next_iter_state = own_state
        return _Watched(type(base)._get_iterator(twin), base, fetches)

    def start_idle_workers(self, reports: Reports) -> None:
        """Persistent ones, of a dataset with an index."""
        assert self._indices is not None
        with self.installed(Fetches(reports=dict(reports)), 0):
            self._indices.source = ()
            iter(self._base)
