"""A training job's directory of checkpoints."""

import atexit
import contextlib
import os
import pathlib
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import SupportsFloat

from . import _core
from ._assign import is_mutable
from ._config import Config
from ._errors import UsageError
from ._fence import OptimizerFence
from ._options import (
    Background,
    Interval,
    Io,
    IoTuning,
    Keep,
    Match,
    NewRanks,
    Path,
    Recovery,
    Signals,
    Verify,
    for_core,
)
from ._process import register_frameworks
from ._reports import ResumeReport, Saved, StepResult, resume_report_from, saved_from
from ._state import State
from ._walk import Native, Walk
from ._world import Comm, communicator

_GO_ON = StepResult(stop=False, saved=None)


class Run:
    """Decides when to save, what to keep and what to resume. docs/runs.md has the options.

    Creates the directory and locks it; with None, the same calls work and touch nothing. All ranks
    make the same calls, but for `track`, `report`, `fence` and `random_scope`, which are local.
    Not for several threads at once.
    """

    def __init__(
        self,
        directory: Path | None,
        *,
        comm: Comm = None,
        save_every: int | Interval | None = None,
        save_at: Sequence[int] = (),
        stop_at_step: int | None = None,
        keep: Keep | None = None,
        recovery: Recovery | None = None,
        background: bool | Background = False,
        signals: Signals | None = None,
        end_time: float | None = None,
        end_margin: float | None = None,
        file_name: str | None = None,
        config: object = None,
        architecture: str | None = None,
        trial: str | None = None,
        io: Io = "auto",
        compare_replicas: bool = True,
        tuning: IoTuning | None = None,
        lock_timeout: float | None = None,
    ) -> None:
        if directory == "":
            raise UsageError("the directory's name is empty; None turns checkpointing off")
        chosen = Background() if background is True else background or None
        options = for_core(
            save_every=save_every,
            save_at=save_at,
            stop_at_step=stop_at_step,
            keep=keep,
            recovery=recovery,
            background=chosen,
            signals=signals,
            end_time=end_time,
            end_margin=end_margin,
            file_name=file_name,
            config=(config if isinstance(config, Config) else Config(config))._fields,
            architecture=architecture,
            trial=trial,
            io=io,
            compare_replicas=compare_replicas,
            tuning=tuning,
            lock_timeout=lock_timeout,
        )
        register_frameworks()
        core = _core.Run(communicator(comm), os.fsencode(directory or ""), options)
        self._parts: tuple[_core.Run, State] | None = (core, State(core.state(), {}, False))
        self._overlapped = chosen is not None and chosen.overlapped
        self._hook: OptimizerFence | None = None
        _open_runs.add(self)

    def track(self, objects: Mapping[str, object] | None = None, /, **named: object) -> "Run":
        """Makes objects part of every checkpoint, under their names. They are loaded in place."""
        core, state = self._open()
        walk = Walk()
        for name, thing in {**(objects or {}), **named}.items():
            if not is_mutable(thing) and not walk.kind_of_part(thing):
                raise UsageError(
                    f"{name}: a {type(thing).__name__} cannot be loaded in place. Track a dict "
                    "that holds it, or give it state_dict and load_state_dict."
                )
            if isinstance(thing, Native) and isinstance(thing._core, _core.Sampler):
                core.track_sampler(name, thing._core)
            else:
                state.track([name])
                state.objects[name] = thing
        if self._overlapped and walk.torch and not self._hook:
            self._hook = OptimizerFence(self.fence)
        return self

    def resume(
        self,
        start: int | Path = "latest",
        *,
        world: Match = "strict",
        keys: Match = "strict",
        renames: Mapping[str, str] | None = None,
        verify: Verify = "while_reading",
        new_ranks: NewRanks = "fresh_streams",
        require_exact: bool = False,
        initial_weights: Path | None = None,
        weights: Sequence[str] | None = None,
    ) -> ResumeReport:
        """Loads a checkpoint, or the one before if it is damaged. Starts fresh only if none exists.

        `start` is "latest", "best", "permanent", a step or a file, and applies once.
        """
        options = for_core(
            start=start,
            world=world,
            keys=keys,
            renames=renames,
            verify=verify,
            new_ranks=new_ranks,
            require_exact=require_exact,
            initial_weights=initial_weights and os.fsencode(initial_weights),
            weights=weights,
        )
        return resume_report_from(self._open()[0].resume(options))

    @property
    def step(self) -> int:
        """Steps done, on all starts together."""
        return self._open()[0].step

    @property
    def epoch(self) -> int:
        """As of the last step. It follows a tracked loader or sampler, or else is yours to set."""
        return self._open()[0].epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._open()[0].epoch = epoch

    def report(
        self, metrics: Mapping[str, SupportsFloat] | None = None, /, **named: SupportsFloat
    ) -> None:
        """Notes metrics for the step that the next `end_step`, `save` or `finish` is at."""
        for name, value in {**(metrics or {}), **named}.items():
            # `float` warns of a tensor that has a gradient.
            self._open()[0].report(name, float(value.item() if hasattr(value, "item") else value))

    def fence(self) -> None:
        """Returns when an overlapped save's tensors may change. PyTorch's optimizers call it."""
        self._open()[0].fence()

    def end_step(self) -> StepResult:
        """Counts a step, and saves if that is due. Raises the error of a background save."""
        core = self._open()[0]
        if self._hook:
            core.fence()  # a gradient scaler may have skipped the optimizer's step
        stop, saved = core.end_step()
        return StepResult(stop=stop, saved=saved_from(saved)) if stop or saved else _GO_ON

    def stop_requested(self) -> bool:
        """Whether the next `end_step` will say stop, so that a long validation can be cut short."""
        return self._open()[0].stop_requested()

    def save(self) -> Saved | None:
        """Saves the current step, again if need be. None if checkpointing is off."""
        return saved_from(self._open()[0].save())

    def finish(self) -> int:
        """Makes the last save and unlocks. Returns the exit status: 0, or 75 to run again."""
        return self._open()[0].finish()

    @contextlib.contextmanager
    def random_scope(self, seed: int | None = None) -> Iterator[None]:
        """Puts every tracked generator back afterwards, so that validation leaves no trace."""
        state = self._open()[1]
        with state.generators_only():
            scope = _core.RandomScope(state.core, seed)
        try:
            yield
        finally:
            scope.close()

    def close(self) -> None:
        """Frees the lock and abandons a background save. Local, and it does not save."""
        parts, self._hook, self._parts = self._parts, None, None
        if parts:  # a traceback may hold them for ever
            parts[1].core.close()
            parts[0].close()

    def _open(self) -> tuple[_core.Run, State]:
        if self._parts is None:
            raise UsageError("the run is closed")
        return self._parts


_open_runs: weakref.WeakSet[Run] = weakref.WeakSet()


@atexit.register
def _close_runs() -> None:
    """Their threads must end while they can still get the interpreter."""
    for run in _open_runs:
        run.close()


def catch_signals(signals: Signals | None = None) -> None:
    """Catches a Run's signals from now on, so that an early one is neither fatal nor lost."""
    _core.catch_signals(for_core(signals=signals)["signals"])


def find_checkpoint(name: Path) -> pathlib.Path:
    """The file that RUN, RUN@best, RUN@permanent, RUN@1200 or a file's own path names. Local."""
    return pathlib.Path(os.fsdecode(_core.find_checkpoint(os.fsencode(name))))
