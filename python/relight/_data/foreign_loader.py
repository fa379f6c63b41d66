"""Runs the epochs of another library's loader, and finds a place in one again."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data

from .._errors import UsageError
from .epoch import Epoch, Place, Shortcut
from .inspection import drops_its_buffer, first_difference, outline_of
from .loader_hooks import Fetches, Hooks
from .loader_memory import LoaderMemory, Memory
from .loader_order import samplers_of
from .packing import UnstorableError, pack, unpack
from .position import Position
from .progress import ProgressBar
from .randomness import GLOBAL, Continuation

END = object()
Take = Callable[[], Any]
"""Gives an epoch's next batch, or `END`."""


def _call(work: Callable[..., Any], *arguments: Any) -> Any:
    return work(*arguments)


class ForeignLoader:
    def __init__(self, loader: Any, is_rank_0: bool) -> None:
        self._loader, self._is_rank_0 = loader, is_rank_0
        base = getattr(loader, "__dict__", {}).get("base_dataloader", loader)  # Accelerate's
        self.base: Any = base if isinstance(base, data.DataLoader) else None
        base = self.base
        if base is not None and not hasattr(type(base), "_get_iterator"):
            raise UsageError("relight.resumable does not know this version of PyTorch's loader")
        sampler = None if base is None else samplers_of(base)[-1]
        if isinstance(sampler, Position):
            raise UsageError("a relight.Sampler keeps its own position; use relight.DataLoader")
        self.memory = LoaderMemory(loader, base, sampler)
        self._hooks = None if base is None else Hooks(base)
        self.workers = 0 if base is None else base.num_workers
        self.is_persistent = bool(base is not None and self.workers and base.persistent_workers)
        self.is_indexed = base is not None and not isinstance(base.dataset, data.IterableDataset)
        iterates_in = getattr(getattr(type(loader), "__iter__", None), "__module__", "")
        is_plain = iterates_in.startswith(("torch.", "torchdata."))
        self._looks_ahead = type(loader).__name__ == "DataLoaderShard"
        self.refetched = 2 * self._looks_ahead
        """So many batches before a place are fetched again, so that the look ahead is as it was."""
        self._is_known = base is not None and (is_plain or self._looks_ahead)
        """Whether its batches are those of PyTorch's iterator, one for one."""
        self._workers_start: Memory | None = None

    def begin(self, number: int, last: Epoch | None) -> tuple[Epoch, Take]:
        """An epoch from its start. `last` is the one before."""
        epoch = Epoch(number, self.memory.take(), {}, [])
        if self._hooks and self._hooks.has_workers_waiting() and last:
            is_settled = self.can_skip(last) and (last.is_whole or not last.fetches.reports)
            earlier = [] if is_settled else [*last.earlier, dataclasses.replace(last, earlier=[])]
            epoch = Epoch(number, epoch.start, dict(last.fetches.reports), earlier)
            epoch.fetches.changed_by_fetching = last.fetches.changed_by_fetching
        elif self.is_persistent:
            self._workers_start = epoch.start
        return epoch, self._start(epoch, is_eager=True)

    def _start(self, epoch: Epoch, is_eager: bool, own_state: Any = None) -> Take:
        """A loader that is a generator makes its iterator only for a first batch: that is eager."""
        is_here = not self._is_known or not (self.is_indexed or self.workers)
        run = Continuation() if is_here else _call
        hooks = self._hooks and self._hooks.installed(epoch.fetches, epoch.offset, own_state)

        def take() -> Any:
            if self._looks_ahead and not self.workers:
                epoch.before_last = self.memory.fetching_generators()
            return run(next, iterator, END)

        with hooks or contextlib.nullcontext():
            iterator = run(iter, self._loader)
            waiting = [take()] if is_eager else []
        return lambda: waiting.pop() if waiting else take()

    def can_skip(self, epoch: Epoch) -> bool:
        return self._is_known and self.is_indexed and not epoch.fetches.changed_by_fetching

    def place(self, epoch: Epoch | None, is_open: bool, number: int) -> Place:
        now = self.memory.take().only(lambda path: path not in GLOBAL)
        if epoch is None or not (is_open or self.is_persistent):
            return Place(None, False, number, now, None, None)
        shortcut = self._shortcut(epoch, is_open)
        first = epoch if shortcut else [*epoch.earlier, epoch][0]
        starts_them = first.start is self._workers_start and (is_open or not shortcut)
        workers_start = None if starts_them else self._workers_start
        return Place(epoch, is_open, number, now, workers_start, shortcut)

    def _shortcut(self, epoch: Epoch, is_open: bool) -> Shortcut | None:
        fetches = epoch.fetches
        if not self.is_indexed:
            return self._by_own_state(epoch) if is_open else None
        if not self.can_skip(epoch):
            return None
        if not is_open:
            is_settled = epoch.is_whole or not fetches.reports
            return Shortcut(epoch.batches, fetches.reports) if is_settled else None
        most = max(epoch.batches - self.refetched, 0)
        rounds = [Shortcut(*one) for one in fetches.rounds if one[0] <= most]
        # Until each worker has reported, it is as what it fetched in vain last epoch has left it.
        if not rounds or (epoch.earlier and rounds[-1].skipped == 0):
            return None
        return rounds[-1]

    def _by_own_state(self, epoch: Epoch) -> Shortcut | None:
        """`StatefulDataLoader` does not keep the global generators, so none must have been used."""
        base, fetches = self.base, epoch.fetches
        if base is not self._loader or not hasattr(base, "state_dict") or epoch.earlier:
            return None
        has_drawn = any(GLOBAL.keys() & unpack(one).keys() for one in fetches.reports.values())
        if has_drawn or fetches.has_drawn_here or drops_its_buffer(base.dataset):
            return None
        if hasattr(base.dataset, "state_dict") and base._iterator.fetches is fetches:
            with contextlib.suppress(UnstorableError):
                return Shortcut(epoch.batches, {}, pack(base.state_dict()))
        return None

    def gaps(self, epoch: Epoch | None, is_open: bool) -> Iterator[str]:
        if self.workers and not getattr(self.base, "in_order", True):
            yield "its workers give their batches in any order, since in_order is off"
        if any(one.persistent_workers for one in self.memory.inner_loaders):
            yield "a loader inside it has persistent workers. Wrap that one instead"
        if epoch is None or self._hooks is None:
            return
        fetches = epoch.fetches
        if self.workers and (is_open or self.is_persistent):
            seen = self._hooks.as_workers_see_it
            if stale := seen and first_difference(seen, outline_of(self.base.dataset)):
                yield f"{stale} has changed since its workers started, and a resumed job's see that"
        elif self.is_indexed and fetches.changed_by_fetching and not self.workers and epoch.number:
            yield f"{fetches.changed_by_fetching} changes as samples are fetched, and is not saved"
        elif not self.is_indexed and fetches.changed_by_program and is_open:
            yield f"{fetches.changed_by_program} was set in mid-epoch, which a replay cannot repeat"

    def forget(self, place: Place) -> None:
        """Takes what a load can set at once. The program may yet tell the sampler its epoch."""
        self.stop_workers()
        self.memory.restore(place.now)

    def stop_workers(self) -> None:
        if self._hooks:
            self._hooks.stop_workers()

    def catch_up(self, place: Place) -> Take | None:
        """Brings the loader to the place, and leaves no trace. None if no epoch is under way."""
        epoch, shortcut = place.epoch, place.shortcut
        if epoch is None:
            return None
        now = self.memory.take()
        fetching = self.memory.fetching_generators()
        try:
            epochs = [epoch] if shortcut else [*epoch.earlier, epoch]
            self._workers_start = place.workers_start or epochs[0].start
            reports = shortcut.reports if shortcut else epochs[0].reports
            if self._hooks and self.is_persistent and self.is_indexed and place.workers_start:
                self.memory.restore(place.workers_start)
                self._hooks.start_idle_workers(reports)
            if shortcut and not place.is_open:
                epoch.fetches = Fetches(reports=dict(reports))
                return None
            skipped = shortcut.skipped if shortcut else 0
            total = sum(one.batches for one in epochs) - skipped
            bar, done = (
                ProgressBar("batches", total, self._is_rank_0 and not shortcut),
                itertools.count(1),
            )
            changed = None
            for one in epochs:
                one.fetches = Fetches(skipped, dict(reports), changed)
                own_state = unpack(shortcut.own_state) if shortcut and shortcut.own_state else None
                take = self._replay(one, own_state, lambda: bar.show(next(done)))
                reports, changed = one.fetches.reports, one.fetches.changed_by_fetching
            return take if place.is_open else None
        finally:
            self.memory.set_generators(fetching)
            if not place.is_open:
                self.memory.restore(now)

    def _replay(self, epoch: Epoch, own_state: Any, count_one: Callable[[], None]) -> Take:
        left, before_last = epoch.batches - epoch.fetches.count, epoch.before_last
        self.memory.restore(epoch.start)
        take = self._start(epoch, left > 0 or epoch.batches == 0, own_state)
        for number in range(left):
            if number == left - 1 and number > 0 and before_last and self.is_indexed:
                self.memory.set_generators(before_last)
            with contextlib.suppress(*([Exception] if epoch.has_failed else [])):
                if take() is END:
                    break
            count_one()
        if epoch.is_whole:
            take()
        return take
