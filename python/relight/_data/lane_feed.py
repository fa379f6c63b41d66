"""The samples of a rank's lanes in one epoch, between their readers and the batches.

A reader runs ahead and cannot go back, and a shuffle buffer is too large to copy for every batch.
So only a save asks for a lane's state, and stores with it the samples that were read and not yet
handed out. A lane that has no state is stored as a count, and replayed.
"""

import contextlib
import dataclasses
import pickle
from collections.abc import Iterator
from typing import Any

from .. import _core
from .lane_reader import BLOCK, Answer, Bookmark, LaneReader, Recipe, Request
from .packing import UnstorableError, pack, unpack
from .progress import ProgressBar
from .workers import Workers


@dataclasses.dataclass
class _Lane:
    due: int
    """The number of the next sample to hand out. It goes on counting when the lane is dry."""
    stored: Bookmark = dataclasses.field(default_factory=Bookmark)
    """The last one from which `due` can be reached."""
    ahead: bytes = pack([])
    """The samples just before `stored`."""
    newest: Bookmark | None = None
    samples: list[Any] = dataclasses.field(default_factory=list)
    is_dry: bool = False
    left_to_replay: int = 0

    def rewind(self) -> int:
        """To what is stored. Returns the first sample that a new reader must give."""
        ahead = unpack(self.ahead)
        self.samples = ahead[len(ahead) - (self.stored.at - self.due) :] if ahead else []
        self.newest, self.is_dry = None, self.stored.is_dry
        return self.due + len(self.samples)

    def lacks_bookmark(self) -> bool:
        bookmark = self.newest or self.stored
        return not bookmark.is_dry and (bookmark.at < self.due or bookmark == Bookmark())

    def store_newest(self) -> None:
        """Samples that cannot be stored leave the bookmark unusable until it has been passed."""
        if (newest := self.newest) is None:
            return
        with contextlib.suppress(UnstorableError):
            is_needed = newest.state or newest.is_dry
            count = max(newest.at - self.due, 0) if is_needed else 0
            self.stored, self.ahead = newest, pack(self.samples[:count])


@dataclasses.dataclass
class _Wishes:
    """Apart from the feed, so that no cycle keeps its workers alive."""

    until: int = 0
    serial: int = 0
    marked: frozenset[int] = frozenset()

    def requests(self, workers: int, chunk: int, lead: int) -> Iterator[Request]:
        until = self.until - chunk
        while True:
            until = min(until + chunk, self.until + lead)
            for _ in range(workers):
                yield Request(until, self.serial, self.marked)


class Feed:
    def __init__(
        self,
        recipe: Recipe,
        due: dict[int, int],
        workers: int,
        options: dict[str, Any],
        per_batch: int,
        is_rank_0: bool,
    ) -> None:
        """`per_batch` is the most that a lane gives to one batch."""
        self._recipe, self._options, self._is_rank_0 = recipe, options, is_rank_0
        self._lanes = {number: _Lane(count) for number, count in due.items()}
        self._workers = min(workers, len(due))
        self._chunk = -(-per_batch // BLOCK) * BLOCK
        self._wishes = _Wishes()
        self._reader: LaneReader | None = None
        self._answers: Iterator[bytes] = iter(())
        self._bar: tuple[ProgressBar, int] | None = None
        self.warnings: list[str] = []
        self.changed: set[int] = set()
        """The lanes that have given other samples than in the job that saved."""

    def load(self, number: int, packed: Any) -> None:
        fields, lane = unpack(packed), self._lanes[number]
        lane.ahead = fields.pop("ahead")
        lane.stored = Bookmark(**fields)

    def save(self) -> dict[int, bytes]:
        for lane in self._lanes.values():
            lane.store_newest()
        if self._reader:
            try:
                self._fetch_bookmarks()
            except Exception as error:  # the older ones serve too, and `next` will meet it again
                _core.warn(f"the lanes gave no state for this save, and will replay more: {error}")
        return {
            number: pack(lane.stored._asdict() | {"ahead": lane.ahead})
            for number, lane in self._lanes.items()
        }

    def peek(self, number: int, until: int) -> list[Any]:
        """A lane's samples before the one with the number `until`, or as many as it has."""
        lane = self._lanes[number]
        self._wishes.until = max(self._wishes.until, until)
        if not self._reader:
            self._start()
        while len(lane.samples) < until - lane.due and not lane.is_dry:
            self._receive()
        return lane.samples[: until - lane.due]

    def has_more(self, number: int, until: int) -> bool:
        """It may turn out to have none."""
        lane = self._lanes[number]
        return not lane.is_dry or len(lane.samples) > until - lane.due

    def hand_out(self, number: int, until: int) -> None:
        lane = self._lanes[number]
        del lane.samples[: until - lane.due]
        lane.due = until

    def _start(self) -> None:
        starts = {number: (lane.stored, lane.rewind()) for number, lane in self._lanes.items()}
        starts = {number: start for number, start in starts.items() if not start[0].is_dry}
        reader = LaneReader(self._recipe, starts)
        if self._workers:
            lead = self._chunk * ((self._options.get("prefetch_factor") or 2) + 1)
            requests = self._wishes.requests(self._workers, self._chunk, lead)
            workers = Workers(self._workers, self._options)
            self._answers = workers.answer(reader, requests, self._recipe.seed)
        self._reader = reader

    def _receive(self) -> None:
        assert self._reader
        wishes = self._wishes
        try:
            if self._workers:
                answers = pickle.loads(next(self._answers))
            else:
                answers = self._reader.read_here(
                    Request(wishes.until, wishes.serial, wishes.marked)
                )
        except BaseException:  # the readers are not where they should be, so new ones take over
            self._reader, self._answers = None, iter(())
            raise
        for number, answer in answers.items():
            self._take(number, answer)
        self._show_replay()

    def _take(self, number: int, answer: Answer) -> None:
        lane = self._lanes[number]
        lane.samples += answer.samples
        lane.is_dry, lane.left_to_replay = answer.is_dry, answer.left_to_replay
        lane.newest = answer.bookmark or lane.newest
        if answer.warning:
            self.warnings.append(answer.warning)
        if answer.is_changed:
            self.changed.add(number)

    def _show_replay(self) -> None:
        left = sum(lane.left_to_replay for lane in self._lanes.values())
        if left and not self._bar:
            total = sum(lane.due for lane in self._lanes.values())
            self._bar = ProgressBar("samples of rank 0's lanes", total, self._is_rank_0), total
        if self._bar:
            self._bar[0].show(max(self._bar[1] - left, 0))

    def _fetch_bookmarks(self) -> None:
        lanes = {number: lane for number, lane in self._lanes.items() if lane.lacks_bookmark()}
        for lane in lanes.values():
            lane.newest = None
        self._wishes.serial += 1
        self._wishes.marked = frozenset(lanes)
        while any(lane.newest is None for lane in lanes.values()):
            self._receive()
        for lane in lanes.values():
            lane.store_newest()
