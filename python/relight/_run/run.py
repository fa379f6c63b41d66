"""A training job's directory of checkpoints."""

import atexit
import contextlib
import os
import pathlib
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, SupportsFloat

from .. import _core
from .._adapters import register_frameworks
from .._errors import UsageError
from .._launch.signals import Interrupts
from .._launch.world import Comm, communicator, local_errors
from .._state import usage
from .._state.assign import is_mutable
from .._state.notes import Launch
from .._state.registry import adapter_for
from .._state.state import State
from .config import Config
from .fence import OptimizerFence
from .options import (
    Background,
    Interval,
    Io,
    IoTuning,
    Keep,
    Local,
    Match,
    NewRanks,
    Path,
    Recovery,
    Settings,
    Signals,
    Verify,
    for_core,
)
from .reports import ResumeReport, Saved, StepResult, resume_report_from, saved_from

_GO_ON = StepResult(stop=False, saved=None)


class Run:
    """Decides when to save, what to keep and what to resume. docs/runs.md has the options.

    Creates the directory and locks it; with None, the same calls work and touch nothing. All ranks
    make the same calls, but for `track`, `report`, `fence`, `request_stop` and `random_scope`,
    which are local. Not for several threads at once.
    """

    def __init__(
        self,
        directory: Path | None,
        *,
        comm: Comm = None,
        save_every: int | Interval | Literal["auto"] | None = None,
        save_at: Sequence[int] = (),
        save_on_improvement: bool = False,
        stop_at_step: int | None = None,
        keep: Keep | None = None,
        recovery: Recovery | None = None,
        local: Local | None = None,
        time_between_failures: float | None = None,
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
            save_on_improvement=save_on_improvement,
            stop_at_step=stop_at_step,
            keep=keep,
            recovery=recovery,
            local=local,
            time_between_failures=time_between_failures,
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
        self._interrupts = _take_interrupts(signals)
        core = _core.Run(communicator(comm), os.fsencode(directory or ""), options)
        state = State(core.state(), {}, may_rebind=False, launch=Launch())
        self._parts: tuple[_core.Run, State] | None = (core, state)
        self._overlapped = chosen is not None and chosen.overlapped
        self._hook: OptimizerFence | None = None
        self._follows_data = False
        _open_runs.add(self)

    def track(self, objects: Mapping[str, object] | None = None, /, **named: object) -> "Run":
        """Makes objects part of every checkpoint, under their names. They are loaded in place."""
        state = self._open()[1]
        register_frameworks()
        if objects and not hasattr(objects, "keys"):
            raise UsageError("each object needs a name, as in track(model=model)")
        for name, thing in {**(objects or {}), **named}.items():
            if not is_mutable(thing) and not adapter_for(thing):
                raise UsageError(
                    f"{name}: this {type(thing).__name__} cannot be loaded in place. Track a dict "
                    "that holds it, give it state_dict and load_state_dict, or call "
                    "relight.register_adapter."
                )
            state.track(name, thing)
            if adapter := adapter_for(thing):
                adapter.join(thing, self)
        if self._overlapped and "torch" in sys.modules and not self._hook:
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
        settings: Settings = "saved",
        initial_weights: Path | None = None,
        weights: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        dtypes: Match = "strict",
    ) -> ResumeReport:
        """Loads a checkpoint, or the one before if it is damaged. Starts fresh only if none exists.

        `start` is "latest", "best", "permanent", a step or a file, and applies once, as does
        `exclude`. If the program was launched with other `settings` than before, "new" goes on
        with those.
        """
        options = for_core(
            start=start,
            world=world,
            keys=keys,
            renames=renames,
            verify=verify,
            new_ranks=new_ranks,
            require_exact=require_exact,
            settings=settings,
            initial_weights=initial_weights and os.fsencode(initial_weights),
            weights=weights,
            exclude=exclude,
            dtypes=dtypes,
        )
        return resume_report_from(self._open()[0].resume(options))

    @property
    def step(self) -> int:
        """Steps done, on all starts together. All ranks may set it right after a fresh start."""
        return self._open()[0].step

    @step.setter
    def step(self, step: int) -> None:
        self._open()[0].step = step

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

    def end_step(self, *, save: bool = False) -> StepResult:
        """Counts a step, and saves if that is due or all ranks say `save`.

        Raises the error of a background save.
        """
        core = self._open()[0]
        if self._hook:
            core.fence()  # a gradient scaler may have skipped the optimizer's step
        stop, saved = core.end_step(bool(save))
        return StepResult(stop=stop, saved=saved_from(saved)) if stop or saved else _GO_ON

    def request_stop(self) -> None:
        """Makes the job save and stop as a signal would, so that it is run again.

        Any one rank, thread or handler may call it. `relight request RUN stop` ends a run for good.
        """
        self._open()[0].request_stop()

    def stop_requested(self) -> bool:
        """Whether the next `end_step` will say stop, so that a long validation can be cut short."""
        return self._open()[0].stop_requested()

    def save(self) -> Saved | None:
        """Saves the current step, again if need be. None if checkpointing is off."""
        return saved_from(self._open()[0].save())

    def finish(self) -> int:
        """Makes the last save and unlocks. Returns the exit status: 0, or 75 to run again."""
        status = self._open()[0].finish()
        self._interrupts = None
        return status

    @contextlib.contextmanager
    def random_scope(self, seed: int | None = None) -> Iterator[None]:
        """Puts every tracked generator back afterwards, so that validation leaves no trace."""
        state = self._open()[1]
        with state.generators_only():
            scope = _core.RandomScope(state.core, seed)
        try:
            with usage.paused():
                yield
        finally:
            scope.close()

    def close(self) -> None:
        """Frees the lock and abandons a background save. Local, and it does not save."""
        parts, self._hook, self._parts, self._interrupts = self._parts, None, None, None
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


def _take_interrupts(signals: Signals | None) -> Interrupts | None:
    return Interrupts(signals.stop, signals.save) if isinstance(signals, Signals) else None


_taken_for_ever: list[Interrupts | None] = []


def catch_signals(signals: Signals | None = None) -> None:
    """Catches a Run's signals from now on, so that an early one is neither fatal nor lost."""
    _taken_for_ever.append(_take_interrupts(signals))
    _core.catch_signals(for_core(signals=signals)["signals"])


@local_errors()
def find_checkpoint(name: Path) -> pathlib.Path:
    """The file that RUN, RUN@best, RUN@permanent, RUN@1200 or a file's own path names. Local."""
    return pathlib.Path(os.fsdecode(_core.find_checkpoint(os.fsencode(name))))
