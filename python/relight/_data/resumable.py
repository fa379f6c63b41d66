"""What `relight.resumable` gives: another library's loader, with a position that can be tracked."""

import contextlib
import dataclasses
import weakref
from collections.abc import Iterator
from typing import Any

from .. import _core
from .._adapters import register_frameworks
from .._errors import IncompatibleError, UsageError
from .._launch.world import Comm, communicator
from .._state import usage
from .._state.walk import Walk
from .epoch import Epoch, Place, Shortcut
from .foreign_loader import END, ForeignLoader, Take
from .loader_memory import is_counter, is_of_order, is_seed
from .loader_order import Layout, batches_after, layout_of, samplers_of
from .packing import pack, unpack
from .position import Position

_LARGEST_CHOSEN_SEED = 2**20
"""A program has drawn a larger one, and expects it to be set back."""


@dataclasses.dataclass(eq=False)
class _Visit:
    """An epoch, and how the program has used it."""

    epoch: Epoch
    take: Take | None
    steps_at_start: tuple[int, int]
    batches_at_start: int = 0
    resumed_from: bytes | None = None
    interrupted: "_Visit | None" = None
    """One whose loop was still going when this began."""
    left_at: int | None = None
    """The run's step when the program let go of its iterator."""
    failures: int = 0
    """Batches that have raised since the last that came."""


class _Iterator:
    def __init__(self, owner: "Resumable") -> None:
        self._owner, self._loads = owner, owner._loads
        self._visit: _Visit | None = None

    def __iter__(self) -> "_Iterator":
        return self

    def __len__(self) -> int:
        return len(self._owner)

    def __next__(self) -> Any:
        owner = self._owner
        owner._note_drawn()
        if self._visit is None or self._loads != owner._loads:
            self._visit, self._loads = owner._begin(), owner._loads
        if (batch := owner._take(self._visit)) is END:
            raise StopIteration
        return batch

    def __del__(self) -> None:
        with contextlib.suppress(ReferenceError):  # the loader has gone first
            if self._visit:
                self._owner._leave(self._visit)


class Resumable(Position):
    _public_name = "resumable"

    def __init__(self, loader: Any, comm: Comm) -> None:
        if not hasattr(type(loader), "__iter__"):
            raise UsageError(f"relight.resumable takes a loader, not a {type(loader).__name__}")
        register_frameworks()
        ranks = communicator(comm)
        self._loader, self._foreign = loader, ForeignLoader(loader, ranks.rank == 0)
        self._layout = layout_of(self._foreign.base, ranks.size)
        self._visit: _Visit | None = None
        self._is_open = False
        """Whether the next batch is of that visit's epoch."""
        self._epoch = self._loads = 0
        self._loaded: bytes | None = None
        """A place that the loader has not been brought to yet."""
        self._endless: Any = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Frameworks ask whether something is a DataLoader."""
        return self._loader.__class__

    def __getattr__(self, name: str) -> Any:
        if name in ("_loader", "state_dict", "load_state_dict"):  # its own would not know the place
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The number of epochs that have ended."""
        return self._epoch + self._has_moved_on()

    def epochs(self, count: int) -> Iterator[int]:
        while (epoch := self.epoch) < count:
            yield epoch
            if self.epoch == epoch:  # the inner loop was left early
                if self._loaded:
                    self._begin()
                self._end_epoch()

    def __iter__(self) -> Iterator[Any]:
        return _Iterator(self)

    def __next__(self) -> Any:
        """It goes on through the epochs, and tells a sampler with `set_epoch` of each."""
        for _ in range(3):  # the rest of an epoch, that of a loaded one, and a whole one
            if self._endless is None:
                base = self._foreign.base
                if base is not None and hasattr(sampler := samplers_of(base)[-1], "set_epoch"):
                    sampler.set_epoch(self.epoch)
                # With no cycle, the workers end when the loader is dropped.
                self._endless = _Iterator(weakref.proxy(self))
            if (batch := next(self._endless, END)) is not END:
                return batch
            self._endless = None
        raise UsageError("the loader does not give a single batch")

    def _steps(self) -> tuple[int, int]:
        run = self._open_run()
        return run.step if run else 0, usage.steps

    def _has_moved_on(self) -> bool:
        """Whether the program has left the loop and ended a step since, so that it did not stop."""
        visit = self._visit
        left_at = visit.left_at if visit and self._is_open else None
        return left_at is not None and self._steps()[0] > left_at

    def _was_a_peek(self, visit: _Visit) -> bool:
        batches = visit.epoch.batches - visit.batches_at_start
        return batches <= 1 and self._steps() == visit.steps_at_start

    def _begin(self) -> _Visit:
        last = self._visit
        is_peek = last is not None and self._is_open and self._was_a_peek(last)
        if last and is_peek and last.resumed_from:
            self._apply(last.resumed_from)
            self._loads -= 1
        elif self._is_open and last and not is_peek:
            self._epoch += 1
        packed, last = self._loaded, self._visit
        before = last.epoch if last else None
        take = None
        if packed:
            place = Place.from_data(unpack(packed))
            take, before = self._foreign.catch_up(place), place.epoch
        if take and before:
            visit = _Visit(before, take, self._steps(), before.batches, packed)
        else:
            visit = _Visit(*self._foreign.begin(self._epoch, before), self._steps())
        if last and last.take and last.left_at is None:
            visit.interrupted, last.interrupted = last, None
        self._loaded, self._visit, self._is_open = None, visit, True
        self._note_epoch()
        return visit

    def _take(self, visit: _Visit) -> Any:
        if visit.take is None:
            return END
        epoch = visit.epoch
        self._visit, self._epoch, self._is_open = visit, epoch.number, True
        visit.failures += 1
        batch = visit.take()
        epoch.has_failed |= visit.failures > 1
        epoch.batches += visit.failures - (batch is END)
        visit.failures = 0
        if batch is END:
            epoch.is_whole, visit.take = True, None
            outer = visit.interrupted
            if outer is None or self._was_a_peek(outer) or not self._go_back(visit):
                self._end_epoch()
        return batch

    def _go_back(self, visit: _Visit) -> bool:
        """To the loop that this one ran inside, as for a look at some samples."""
        outer = visit.interrupted
        if outer is None or outer.take is None or outer.left_at is not None:
            return False
        if self._visit is not visit or self._steps() != visit.steps_at_start:
            return False
        self._visit, self._epoch = outer, outer.epoch.number
        self._note_epoch()
        return True

    def _leave(self, visit: _Visit) -> None:
        if visit.take:
            visit.take, visit.left_at = None, self._steps()[0]
            self._go_back(visit)

    def _end_epoch(self) -> None:
        self._epoch, self._is_open = self._epoch + 1, False
        self._note_epoch()

    def _is_in_mid_epoch(self) -> bool:
        return self._is_open and self._visit is not None and self._visit.take is not None

    def _stop_workers(self) -> None:
        self._foreign.stop_workers()

    def _batches_left(self) -> int | None:
        epoch = Place.from_data(unpack(self._loaded)).epoch if self._loaded else None
        if epoch is None or not self._foreign.is_indexed:
            return None
        return len(batches_after(self._foreign.base, epoch.offset)) - epoch.batches

    def _apply(self, packed: bytes) -> None:
        place = Place.from_data(unpack(packed))
        self._visit, self._endless, self._is_open = None, None, False
        self._foreign.forget(place)
        self._loaded, self._epoch = packed, place.number
        self._loads += 1

    def _setup(self) -> dict[str, Any]:
        foreign = self._foreign
        size = len(foreign.base.dataset) if foreign.is_indexed else None
        workers = {"workers": foreign.workers, "persistent": foreign.is_persistent}
        return vars(self._layout) | workers | {"size": size}

    def _declare(self, entry: _core.Entry, walk: Walk) -> None:
        # A record, since it also depends on the way by which the job came to its place.
        record = entry.companion("relight.notes")["$place"]
        if entry.loading:
            self._load(entry, record)
            return
        packed = self._loaded
        if packed is None:
            epoch = self._visit.epoch if self._visit else None
            is_open = self._is_open and not self._has_moved_on()
            packed = pack(self._foreign.place(epoch, is_open, self.epoch).to_data())
            for gap in self._foreign.gaps(epoch, is_open):
                entry.note_gap(f"{entry.label}: {gap}")
        place = Place.from_data(unpack(packed))
        batches = place.epoch.batches if place.epoch and place.is_open else 0
        entry.per_rank().exchange(self._setup() | {"epoch": place.number, "batches": batches})
        record.exchange(packed)

    def _load(self, entry: _core.Entry, record: _core.Entry) -> None:
        found: list[Any] = []

        def read() -> None:
            found.extend(entry.per_rank().exchange(None) + record.exchange(None))

        entry.as_saved_rank(0, read) if entry.resized_from and entry.lenient_about_world else read()
        if not found or (entry.resized_from and not entry.lenient_about_world):
            return
        if len(found) < 2 or not isinstance(found[0], dict) or "shares" not in found[0]:
            raise IncompatibleError("it was not saved from relight.resumable under this name")
        place = Place.from_data(unpack(found[1]))
        before, now = found[0], self._setup()
        if before["size"] != now["size"]:
            entry.note_inexact(f"the dataset had {before['size']} samples, and has {now['size']}")
        if before["persistent"] != now["persistent"]:
            entry.note_inexact("it had persistent workers and now has none, or the reverse")
        if entry.resized_from or any(before[key] != now[key] for key in vars(self._layout)):
            layout = Layout(**{key: before[key] for key in vars(self._layout)})
            self._move(place, layout, entry)
        elif before["workers"] != now["workers"]:
            self._change_workers(place, before["workers"], entry)
        if not entry.resized_from:
            self._compare_seeds(place, entry)
        packed = pack(place.to_data())
        entry.on_loaded(lambda: self._apply(packed))

    def _compare_seeds(self, place: Place, entry: _core.Entry) -> None:
        live = self._foreign.memory.take().attributes
        for path in filter(is_seed, live.keys() & place.now.attributes.keys()):
            seeds = [unpack(live[path]), unpack(place.now.attributes[path])]
            is_chosen = all(type(one) is int and 0 <= one < _LARGEST_CHOSEN_SEED for one in seeds)
            if is_chosen and entry.setting(path, seeds, True, False):
                for memory in place.memories():
                    memory.attributes[path] = live[path]

    def _start_workers_anew(self, place: Place) -> None:
        if not place.is_open:
            place.epoch = place.shortcut = None
        if epoch := place.epoch:
            if epoch.earlier and not place.workers_start:  # their start drew a seed, in that epoch
                place.workers_start = epoch.earlier[0].start
            epoch.reports, epoch.earlier, epoch.before_last = {}, [], None
            most = max(epoch.batches - self._foreign.refetched, 0)
            most -= most % max(self._foreign.workers, 1)
            place.shortcut = Shortcut(most, {}) if self._foreign.can_skip(epoch) else None

    def _change_workers(self, place: Place, before: int, entry: _core.Entry) -> None:
        shortcut, now = place.shortcut, self._foreign.workers
        are_alike = before and now and shortcut and not shortcut.reports and not shortcut.own_state
        if place.epoch and not are_alike:
            entry.note_inexact(f"it had {before} workers and now has {now}")
        self._start_workers_anew(place)

    def _move(self, place: Place, before: Layout, entry: _core.Entry) -> None:
        """To other ranks, or to another batch size."""
        now, epoch = self._layout, place.epoch if place.is_open else None
        is_same_order = now.order is not None and now.order == before.order
        if entry.resized_from:  # all have rank 0's place, and take only what the ranks shared
            is_shared = is_of_order if is_same_order else is_counter
            place.now = place.now.only(is_shared)
            place.workers_start = place.workers_start and place.workers_start.only(is_shared)
            if epoch:
                epoch.start = epoch.start.only(is_shared)
        if epoch:
            seen = epoch.offset + epoch.batches * before.global_batch
            if is_same_order:
                epoch.offset, epoch.batches = seen, 0
                entry.note_inexact(
                    f"it goes on after the first {seen} samples of the epoch's order"
                )
            else:
                epoch.offset, epoch.batches = 0, seen // now.global_batch
                entry.note_inexact(
                    "its order depends on the ranks or on the batch size. Each rank skips "
                    f"{epoch.batches} batches of epoch {epoch.number}, but any of the samples that "
                    "were seen may be repeated, and as many others lost. relight.DataLoader "
                    "loses none"
                )
        elif before.global_batch != now.global_batch:
            entry.note_inexact("the global batch has changed")
        self._start_workers_anew(place)
