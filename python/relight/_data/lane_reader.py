"""Reads lanes, in a worker or in the rank's own process.

A lane is read in blocks, each with the global generators seeded from its place. So its samples do
not depend on who reads it, nor on which other lanes they read.
"""

import dataclasses
import itertools
import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch.utils import data
from torch.utils.data._utils import worker

from .. import _core
from .._adapters import register_frameworks
from .._errors import UsageError
from .inspection import drops_its_buffer
from .packing import UnstorableError, for_parent, pack, unpack
from .randomness import leaving_no_trace, reseed_global

BLOCK = 16
"""The seeds of a checkpoint's lanes depend on it, so it must never change."""
_SLICE_SECONDS = 0.5
"""A replay answers this often, so that it can be shown and no timeout takes it for a hang."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    make_lane: Callable[[int, int], Iterable[Any]]
    lanes: int
    seed: int
    epoch: int

    def seed_for(self, lane: int, purpose: int, count: int) -> int:
        return _core.sample_seed(_core.sample_seed(self.seed, self.epoch, lane), purpose, count)


_READING, _MAKING, COLLATING = range(3)


class Bookmark(NamedTuple):
    """Where a lane's reader stood, which is ahead of the batches that were handed out."""

    at: int = 0
    state: bytes | None = None
    """None if the lane has none that can be used."""
    next_crc: int | None = None
    """Of the block that came next, by which a resume knows that it has found the place."""
    is_dry: bool = False


class Request(NamedTuple):
    until: int
    """Each lane is to have given so many samples."""
    serial: int
    marked: frozenset[int]
    """These lanes give a bookmark, once for each `serial`."""


@dataclasses.dataclass
class Answer:
    samples: list[Any] = dataclasses.field(default_factory=list)
    is_dry: bool = False
    bookmark: Bookmark | None = None
    left_to_replay: int = 0
    warning: str | None = None
    is_changed: bool = False
    """Whether its samples are others than those of the job that saved."""


def _has_state(thing: object) -> bool:
    return all(callable(getattr(thing, name, None)) for name in ("state_dict", "load_state_dict"))


def _crc_of(block: list[Any]) -> int | None:
    try:
        return zlib.crc32(pack(block))
    except UnstorableError:
        return None


class _Lane:
    def __init__(self, recipe: Recipe, number: int, bookmark: Bookmark, wanted_from: int) -> None:
        self._recipe, self._number, self._wanted_from = recipe, number, wanted_from
        self._expected = bookmark
        self._serial, self._trusts_state = 0, True
        self._answer = Answer()
        self._open(bookmark.state)

    def _open(self, packed: bytes | None) -> None:
        recipe = self._recipe
        self._count = self._expected.at if packed else 0
        self._is_from_state, self._is_dry = bool(packed), False
        states = unpack(packed) if packed else {}
        reseed_global(recipe.seed_for(self._number, _MAKING, 0))
        iterable: Any = recipe.make_lane(self._number, recipe.lanes)
        if not hasattr(iterable, "__iter__") and not hasattr(iterable, "__getitem__"):
            raise UsageError(f"lane {self._number} is a {type(iterable).__name__}, not an iterable")
        if hasattr(iterable, "set_epoch"):
            iterable.set_epoch(recipe.epoch)
        if "iterable" in states and _has_state(iterable):
            iterable.load_state_dict(states["iterable"])
        self._iterator: Any = iter(iterable)
        holders = {"iterable": iterable, "iterator": self._iterator}
        if self._iterator is iterable:
            del holders["iterator"]
        elif "iterator" in states and _has_state(self._iterator):
            self._iterator.load_state_dict(states["iterator"])
        self._holders = {name: one for name, one in holders.items() if _has_state(one)}

    def _distrust_state(self, why: str) -> None:
        self._trusts_state = False
        self._answer.warning = f"{why}, so a resume replays it from the start of the epoch"

    def _read_block(self) -> list[Any]:
        first = self._count
        reseed_global(self._recipe.seed_for(self._number, _READING, first))
        block = list(itertools.islice(self._iterator, BLOCK))
        self._count += len(block)
        self._is_dry = len(block) < BLOCK
        expected = self._expected
        is_reached = first == expected.at or (self._is_dry and first < expected.at)
        if is_reached and (first < expected.at or expected.next_crc not in (None, _crc_of(block))):
            if self._is_from_state:
                self._distrust_state("a lane goes on with other samples after its load_state_dict")
                self._open(None)
                return []
            self._answer.is_changed = True
        self._answer.samples += block[max(self._wanted_from - first, 0) :]
        return block

    def _state(self) -> bytes | None:
        if not self._holders or not self._trusts_state:
            return None
        if drops_its_buffer(list(self._holders.values())):
            self._distrust_state("a lane's state_dict lacks the buffer of Hugging Face's shuffle")
            return None
        try:
            return pack({name: holder.state_dict() for name, holder in self._holders.items()})
        except UnstorableError as error:
            self._distrust_state(f"a lane's state_dict has {error}, which cannot be stored")
            return None

    def _bookmark(self) -> Bookmark:
        if self._is_dry:
            return Bookmark(self._count, is_dry=True)
        count, state = self._count, self._state()
        return Bookmark(count, state, _crc_of(self._read_block()))

    def read(self, request: Request, deadline: float) -> Answer:
        # The block that is expected comes before any bookmark, since it may open the lane anew.
        while not self._is_dry and self._count < max(request.until, self._expected.at + 1):
            self._read_block()
            left = 0 if self._is_dry else self._wanted_from - self._count
            if left > 0 and time.monotonic() > deadline:
                self._answer.left_to_replay = left
                break
        else:
            if self._number in request.marked and request.serial != self._serial:
                self._serial, self._answer.bookmark = request.serial, self._bookmark()
        answer, self._answer = self._answer, Answer()
        answer.is_dry = self._is_dry
        return answer


class LaneReader(data.Dataset[Any]):
    """Answers requests for the lanes of the worker that it is in."""

    def __init__(self, recipe: Recipe, starts: dict[int, tuple[Bookmark, int]]) -> None:
        """For each lane, `starts` has a bookmark and the first sample that is wanted."""
        self.dataset, self._recipe, self._starts = recipe.make_lane, recipe, starts
        self._lanes: dict[int, _Lane] = {}

    def __getitem__(self, request: Request) -> bytes:
        if info := data.get_worker_info():
            self._starts = dict(list(self._starts.items())[info.id :: info.num_workers])
            # Datasets such as Hugging Face's would give a worker only its share of the lane.
            worker._worker_info = None
            if data.get_worker_info():
                raise UsageError("with this version of PyTorch, lanes need num_workers=0")
            register_frameworks()
        return for_parent(self._read(request))

    def read_here(self, request: Request) -> dict[int, Answer]:
        with leaving_no_trace():
            return self._read(request)

    def _read(self, request: Request) -> dict[int, Answer]:
        while self._starts:
            number, start = self._starts.popitem()
            self._lanes[number] = _Lane(self._recipe, number, *start)
        seconds = _SLICE_SECONDS / max(len(self._lanes), 1)
        return {
            number: lane.read(request, time.monotonic() + seconds)
            for number, lane in self._lanes.items()
        }
