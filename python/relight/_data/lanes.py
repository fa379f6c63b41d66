"""A loader for what can only be iterated, whose batches do not depend on the ranks and workers.

The places of an epoch's global batches go to the lanes in turns, so one number is the position of
all. A lane that is dry leaves its places empty.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from .. import _core
from .._adapters import register_frameworks
from .._errors import IncompatibleError, UsageError
from .._launch.world import Comm, communicator
from .._state.walk import Walk
from .lane_feed import Feed
from .lane_reader import COLLATING, Recipe
from .position import Position
from .randomness import leaving_no_trace, reseed_global
from .streams import StreamBatches, Streams
from .workers import Workers

_MOST_LANES = 2**16
_END = object()


def _share(total: int, part: int, parts: int) -> range:
    """As the core deals streams to ranks."""
    return range(-(-total * part // parts), -(-total * (part + 1) // parts))


def _whole_number(name: str, given: Any, least: int, most: int) -> int:
    if not hasattr(given, "__index__") or not least <= given <= most:
        raise UsageError(f"{name} must be a whole number from {least} to {most}, not {given!r}")
    return operator.index(given)


class LaneLoader(Position):
    """What `relight.DataLoader` is with `lanes`. Making it and taking a batch are collective."""

    _public_name = "DataLoader"

    def __init__(
        self,
        dataset: Callable[[int, int], Iterable[Any]],
        *,
        lanes: int,
        global_batch: int,
        seed: int = 0,
        drop_last: bool = False,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        streams: Streams | None = None,
        comm: Comm = None,
        pin_memory: bool = False,
        persistent_workers: bool = False,
        **loader_options: Any,
    ) -> None:
        if not callable(dataset):
            raise UsageError("with lanes, pass a function that takes the lane and their number")
        Workers(num_workers, loader_options)  # it checks them
        register_frameworks()
        self._make_lane, self._collate, self._streams = dataset, collate_fn, streams
        self._lanes = _whole_number("lanes", lanes, 1, _MOST_LANES)
        self._batch = _whole_number("global_batch", global_batch, 1, 2**31)
        self._seed = _whole_number("seed", seed, 0, 2**63 - 1)
        self._workers = _whole_number("num_workers", num_workers, 0, _MOST_LANES), loader_options
        self._drop_last, self._pins = bool(drop_last), pin_memory and torch.cuda.is_available()
        ranks = communicator(comm)
        self._ranks, self._rank = _core.LaneRanks(ranks, repr(self._options())), ranks.rank
        if streams:
            count = streams._core.count
            parts = {
                n: _share(self._lanes, n, count) for n, _, _ in streams._core.own_slices(count)
            }
        else:
            parts = {0: _share(self._lanes, ranks.rank, ranks.size)}
        self._parts = {number: lanes for number, lanes in parts.items() if lanes}
        """This rank's lanes, by the stream that they belong to."""
        self._own = [lane for lanes in self._parts.values() for lane in lanes]
        self._epoch = self._places = self._samples_seen = 0
        self._feed = self._new_feed()
        self._capacities: dict[int, int] = {}
        self._told: set[str] = set()
        self._gaps: list[str] = []

    @property
    def epoch(self) -> int:
        """It moves on when all lanes are found dry."""
        return self._epoch

    @property
    def samples_seen(self) -> int:
        """On all ranks, in all epochs."""
        return self._samples_seen

    def epochs(self, count: int) -> Iterator[int]:
        while (epoch := self._epoch) < count:
            yield epoch
            if self._epoch == epoch:  # the inner loop was left early
                self._end_epoch()

    def __iter__(self) -> Iterator[Any]:
        """The rest of the current epoch. `next` goes on through the epochs."""
        while (batch := self._take()) is not _END:
            yield batch

    def __next__(self) -> Any:
        while (batch := self._take()) is _END:
            pass
        return batch

    def _options(self) -> dict[str, Any]:
        options = {"lanes": self._lanes, "global_batch": self._batch, "seed": self._seed}
        return options | {"drop_last": self._drop_last}

    def _recipe(self) -> Recipe:
        return Recipe(self._make_lane, self._lanes, self._seed, self._epoch)

    def _due(self, places: int) -> dict[int, int]:
        """How many of so many places are each lane's."""
        return {lane: (places - lane + self._lanes - 1) // self._lanes for lane in self._own}

    def _new_feed(self) -> Feed:
        per_batch = -(-self._batch // self._lanes)
        due = self._due(self._places)
        return Feed(self._recipe(), due, *self._workers, per_batch, self._rank == 0)

    def _end_epoch(self) -> None:
        self._epoch, self._places = self._epoch + 1, 0
        self._feed = self._new_feed()
        self._note_epoch()

    def _take(self) -> Any:
        self._note_drawn()
        batches: dict[int, Any] = {}
        places = self._places
        while True:
            places += self._batch
            due = self._due(places)
            samples, have_more = self._ranks.add_up(lambda: self._fetch(due, batches))  # noqa: B023
            if samples or not have_more:
                break
        if samples < (self._batch if self._drop_last else 1):
            if self._places == 0:
                raise UsageError(f"in epoch {self._epoch}, the lanes do not give a single batch")
            self._end_epoch()
            return _END
        for lane, until in due.items():
            self._feed.hand_out(lane, until)
        self._places, self._samples_seen = places, self._samples_seen + samples
        return StreamBatches(samples, batches) if self._streams else batches.get(0)

    def _fetch(self, due: dict[int, int], batches: dict[int, Any]) -> list[int]:
        """Fills `batches`, and counts their samples and the lanes that may have more."""
        feed, count = self._feed, 0
        for number, lanes in self._parts.items():
            if samples := [one for lane in lanes for one in feed.peek(lane, due[lane])]:
                count += len(samples)
                batches[number] = self._collated(samples, lanes[0])
        self._tell()
        return [count, sum(feed.has_more(lane, until) for lane, until in due.items())]

    def _collated(self, samples: list[Any], first_lane: int) -> Any:
        if self._collate is None:
            batch = data.default_collate(samples)
        else:
            with leaving_no_trace():
                reseed_global(self._recipe().seed_for(first_lane, COLLATING, self._places))
                batch = self._collate(samples)
        return pinned(batch) if self._pins else batch  # type: ignore[no-untyped-call]

    def _tell(self) -> None:
        feed = self._feed
        if feed.changed:
            self._gaps.append(
                f"lane {min(feed.changed)} has given other samples than before a resume. Its data "
                "has changed, or it draws from a generator that it has not seeded"
            )
            feed.warnings.append(self._gaps[-1])
            feed.changed.clear()
        while feed.warnings:
            if (line := feed.warnings.pop()) not in self._told:
                self._told.add(line)
                _core.warn(line)

    def _is_in_mid_epoch(self) -> bool:
        return self._places > 0

    def _declare(self, entry: _core.Entry, walk: Walk) -> None:
        position = {"epoch": self._epoch, "places": self._places}
        found = entry.exchange(self._options() | position | {"samples_seen": self._samples_seen})
        seeds = [self._seed, *(stored["seed"] for stored in found if "seed" in stored)]
        seed = (entry.setting("seed", seeds, True, False) or seeds)[-1]
        if found:
            self._load(found[0], seed, entry, walk)
        elif not entry.loading and self._places:
            for lane, packed in self._feed.save().items():
                walk.declare(self._padded(lane, packed), _place_of(lane, entry))
            self._tell()
            for gap in self._gaps[:1]:
                entry.note_gap(f"{entry.label}: {gap}")

    def _padded(self, lane: int, packed: bytes) -> Any:
        """A size that stays the same lets the next save use the plan and the layout of this one."""
        if len(packed) > self._capacities.get(lane, 0):
            self._capacities[lane] = len(packed) * 5 // 4 + 4096
        padded = np.zeros(self._capacities[lane], np.uint8)
        padded[: len(packed)] = np.frombuffer(packed, np.uint8)
        return padded

    def _load(self, stored: Any, seed: int, entry: _core.Entry, walk: Walk) -> None:
        if not isinstance(stored, dict) or "lanes" not in stored:
            raise IncompatibleError("the checkpoint's loader has no lanes")
        if stored["lanes"] != self._lanes:
            raise IncompatibleError(f"it had {stored['lanes']} lanes and now has {self._lanes}")
        for option, now in self._options().items():
            if option != "seed" and stored[option] != now:
                entry.note_inexact(f"{option} was {stored[option]} and is now {now}")
        places = {lane: _place_of(lane, entry) for lane in self._own}
        states = {
            lane: walk.load_new(place, "array")
            for lane, place in places.items()
            if place.stored_tensor() and seed == stored["seed"]
        }

        def apply() -> None:
            self._seed, self._epoch, self._places = seed, stored["epoch"], stored["places"]
            self._samples_seen, self._feed = stored["samples_seen"], self._new_feed()
            for lane, packed in states.items():
                self._feed.load(lane, packed)

        entry.on_loaded(apply)


def _place_of(lane: int, entry: _core.Entry) -> _core.Entry:
    """A record, since it depends on how far the workers had come, and only spares a replay."""
    return entry.companion("relight.notes")[f"$lane.{lane}"].replicated()
