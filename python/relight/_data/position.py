"""What Relight's samplers and loaders have in common."""

import abc
import sys
import weakref
from collections.abc import Iterator

from .. import _core
from .._run.run import Run
from .._state import registry, usage
from .._state.walk import Walk


class Position(abc.ABC):
    """A place in the data that can be tracked."""

    _run: "weakref.ref[Run] | None" = None
    _sets_epoch = False
    _public_name = ""
    """If that is not the name of its class."""

    @property
    @abc.abstractmethod
    def epoch(self) -> int: ...

    @abc.abstractmethod
    def epochs(self, count: int) -> Iterator[int]:
        """The epochs that are left of `count`, for a loop with `for batch in loader` inside it.

        A job that stopped at an epoch's last batch gets that epoch again, with no batch. So the
        code after the inner loop, such as a scheduler's step, runs once for every epoch.
        """

    @abc.abstractmethod
    def _is_in_mid_epoch(self) -> bool: ...

    def _is_in_loop(self) -> bool:
        """That is also so just after an epoch's last batch."""
        return self._is_in_mid_epoch()

    def _stop_workers(self) -> None:  # noqa: B027
        """For a framework that is done with it, and would else leave that to the collector."""

    def _batches_left(self) -> int | None:
        """Of the epoch, after a load. With other ranks, a framework cannot tell from its count."""
        return None

    @abc.abstractmethod
    def _declare(self, entry: _core.Entry, walk: Walk) -> None: ...

    def _join(self, run: Run, sets_epoch: bool) -> None:
        """The run now tracks this. Its epoch follows the first such thing."""
        self._run, self._sets_epoch = weakref.ref(run), sets_epoch

    def _open_run(self) -> Run | None:
        run = self._run() if self._run else None
        return run if run and run._parts else None

    def _note_epoch(self) -> None:
        if self._sets_epoch and (run := self._open_run()):
            run.epoch = self.epoch

    def _note_drawn(self) -> None:
        torch = sys.modules.get("torch")
        if torch is None or torch.is_grad_enabled():  # else it serves a validation
            details = usage.note_use(self).details
            if details.get("steps", usage.steps) != usage.steps and self._is_in_mid_epoch():
                details["trains"] = True
            details["steps"] = usage.steps


class _Adapter(registry.Adapter):
    def declare(self, thing: Position, entry: _core.Entry, walk: Walk) -> None:
        if not walk.generators_only:
            usage.use_of(thing).is_tracked = True
            walk.holders.append(thing)
            thing._declare(entry, walk)

    def join(self, thing: Position, run: Run) -> None:
        thing._join(run, sets_epoch=not run._follows_data)
        run._follows_data = True


def _name_untracked(entry: _core.Entry, walk: Walk) -> None:
    """One that is read in whole epochs between an optimizer's steps is taken for a validation's."""
    for thing in usage.untracked_since(walk.launch.since) if walk.launch else ():
        if not isinstance(thing, Position) or id(thing) in usage.reachable_from(walk.holders):
            continue
        if usage.use_of(thing).details.get("trains") or thing._is_in_loop():
            name = thing._public_name or type(thing).__name__
            entry.note_gap(f"a relight.{name} is in use and is not tracked")


registry.register(Position, _Adapter())
registry.last_steps.append(_name_untracked)
