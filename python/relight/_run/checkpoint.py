"""One file, and no policy."""

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Literal, overload

from .. import _core
from .._adapters import register_frameworks
from .._errors import Error, UsageError
from .._launch.world import Comm, communicator, local_errors
from .._state.state import State
from .fence import OptimizerFence
from .options import Io, IoTuning, Match, NewRanks, Path, Settings, Verify, for_core
from .reports import LoadReport, SaveReport, with_path


class _Memory:
    """What the calls on some ranks keep: the last plan, the staging area, the save in flight."""

    def __init__(self) -> None:
        self.core = _core.State(False)
        self.pending: PendingSave | None = None

    @contextlib.contextmanager
    def tracking(self, objects: Any) -> Iterator[_core.State]:
        if not isinstance(objects, Mapping):
            raise UsageError(f"a state is a dict like {{'model': model}}, not {type(objects)}")
        register_frameworks()
        try:
            state = State(self.core, objects, isinstance(objects, MutableMapping))  # type: ignore[arg-type]
            yield state.core
        finally:
            self.core.forget_tracked()


_PATIENCE_SECONDS = 30
"""For the commit of an overlapped save at exit, once its data is written."""

_memories: dict[tuple[int, int], _Memory] = {}


def _memory_of(comm: Comm, ranks: _core.Communicator) -> _Memory:
    key = (0 if comm is None or isinstance(comm, str) else id(comm), ranks.size)
    if key not in _memories:
        _memories[key] = _Memory()
    return _memories[key]


@atexit.register
def _finish_pending() -> None:
    """A program that ends in order wants its last save. One that has failed may be alone."""
    failed = False
    while _memories:
        (_, ranks), memory = _memories.popitem()
        pending, memory.pending = memory.pending, None
        try:
            if pending and not pending._was_waited_for and (ranks == 1 or not _has_raised()):
                if ranks > 1 and pending._hook and not pending._core.ends_within(_PATIENCE_SECONDS):
                    raise UsageError(
                        "this rank is leaving, and others have not reached their fence"
                    )
                pending.wait()
        except Error as error:
            print(f"relight: the last save failed: {error}", file=sys.stderr)
            failed = True
        finally:
            if pending:
                pending._abandon()
            memory.core.close()
    if failed:  # Python ignores what is raised here
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


def _has_raised() -> bool:
    return hasattr(sys, "last_value")


class PendingSave:
    """A save that goes on in the background. The next save or load waits for it too."""

    def __init__(self, core: _core.PendingSave, path: Path, overlapped: bool) -> None:
        self._core = core
        self._path = os.fsencode(os.path.abspath(path))
        self._hook = OptimizerFence(self.fence) if overlapped else None
        self._was_waited_for = self._was_ready = False

    @property
    def skipped(self) -> bool:
        """Whether nothing is saved, because the save before was not done."""
        return self._core.skipped

    def fence(self) -> None:
        """Returns when an overlapped save's tensors may change. Optimizers call it. Local."""
        self._core.fence()

    def ready(self) -> bool:
        """Whether `wait` would return at once. Collective."""
        self._was_ready = self._core.ready()
        return self._was_ready

    def wait(self) -> SaveReport | None:
        """Returns when the file is durable, or raises why not. None if skipped. Collective."""
        self._fence_for_optimizers()
        self._was_waited_for = True
        fields = self._core.wait()
        return SaveReport(**with_path(fields)) if fields else None

    def _fence_for_optimizers(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            self.fence()

    def _abandon(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        del self._core


def _begin(comm: Comm) -> tuple[_core.Communicator, _Memory]:
    ranks = communicator(comm)
    memory = _memory_of(comm, ranks)
    if memory.pending is not None:
        memory.pending._fence_for_optimizers()
    return ranks, memory


def save(
    path: Path,
    state: Mapping[str, object],
    *,
    comm: Comm = None,
    step: int = 0,
    io: Io = "auto",
    compare_replicas: bool = True,
    tuning: IoTuning | None = None,
) -> SaveReport:
    """Writes the objects of `state`, and the process's generators. Collective.

    On return the file is durable. Whatever fails, and whenever the job is killed, `path` holds
    either what it held before or the whole new checkpoint.
    """
    options = for_core(step=step, io=io, compare_replicas=compare_replicas, tuning=tuning)
    ranks, memory = _begin(comm)
    memory.pending = None
    with memory.tracking(state) as core:
        return SaveReport(**with_path(_core.save(ranks, os.fsencode(path), core, options)))


def save_async(
    path: Path,
    state: Mapping[str, object],
    *,
    comm: Comm = None,
    step: int = 0,
    io: Io = "auto",
    compare_replicas: bool = True,
    tuning: IoTuning | None = None,
    overlapped: bool = False,
    when_busy: Literal["wait", "skip"] = "wait",
    memory_bytes: int | None = None,
) -> PendingSave:
    """Like `save`, but returns once the state is copied, to memory that is kept for next time."""
    options = for_core(step=step, io=io, compare_replicas=compare_replicas, tuning=tuning)
    options |= {"overlapped": overlapped, "when_busy": when_busy, "memory_bytes": memory_bytes}
    ranks, memory = _begin(comm)
    with memory.tracking(state) as core:
        started = _core.save_async(ranks, os.fsencode(path), core, options)
    pending = PendingSave(started, path, overlapped)
    if not pending.skipped:
        memory.pending = pending
    return pending


@overload
def load(
    path: Path,
    *,
    comm: Comm = None,
    only: Sequence[str] | None = None,
    io: Io = "auto",
    tuning: IoTuning | None = None,
) -> dict[str, Any]: ...


@overload
def load(
    path: Path,
    state: Mapping[str, object],
    *,
    comm: Comm = None,
    only: Sequence[str] | None = None,
    world: Match = "strict",
    keys: Match = "strict",
    renames: Mapping[str, str] | None = None,
    verify: Verify = "while_reading",
    new_ranks: NewRanks = "fresh_streams",
    require_exact: bool = False,
    settings: Settings = "saved",
    exclude: Sequence[str] = (),
    dtypes: Match = "strict",
    io: Io = "auto",
    tuning: IoTuning | None = None,
) -> LoadReport: ...


def load(
    path: Path,
    state: Mapping[str, object] | None = None,
    *,
    comm: Comm = None,
    only: Sequence[str] | None = None,
    world: Match = "strict",
    keys: Match = "strict",
    renames: Mapping[str, str] | None = None,
    verify: Verify = "while_reading",
    new_ranks: NewRanks = "fresh_streams",
    require_exact: bool = False,
    settings: Settings = "saved",
    exclude: Sequence[str] = (),
    dtypes: Match = "strict",
    io: Io = "auto",
    tuning: IoTuning | None = None,
) -> LoadReport | dict[str, Any]:
    """Restores the objects of `state` in place, and the process's generators. Collective.

    `path` is a file, or RUN, RUN@best, RUN@permanent or RUN@1200.

    Without `state`, returns what the file holds, whole and on the host, and sets no generator.
    That is local, unless `comm` is given.
    """
    if only is not None and not only:
        raise UsageError("`only` names nothing")
    options = for_core(only=only, renames=renames, verify=verify, io=io, tuning=tuning)
    options |= for_core(exclude=exclude, dtypes=dtypes)
    if state is None:
        if exclude or dtypes != "strict":
            raise UsageError("`exclude` and `dtypes` need a state to load into")
        wait_for_saves_to(path)
        register_frameworks()
        with contextlib.nullcontext() if comm else local_errors():
            return _read_whole(os.fsencode(path), communicator(comm or "self"), options)
    options |= {"world": world, "keys": keys, "new_ranks": new_ranks}
    options |= {"require_exact": require_exact, "settings": settings}
    ranks, memory = _begin(comm)
    memory.pending = None
    with memory.tracking(state) as core:
        return LoadReport(**with_path(_core.load(ranks, os.fsencode(path), core, options)))


def wait_for_saves_to(path: Path) -> None:
    """A local load would else find the file that a save in flight is to replace."""
    for (_, ranks), memory in _memories.items():
        pending = memory.pending
        if pending is None or pending._was_waited_for:
            continue
        if os.path.realpath(pending._path) != os.path.realpath(os.fsencode(path)):
            continue
        if ranks > 1 and not pending._was_ready:
            raise UsageError(f"a save to {os.fsdecode(path)!r} is in flight; wait for it first")
        if ranks == 1:
            pending.wait()


def _read_whole(path: bytes, ranks: _core.Communicator, options: dict[str, Any]) -> dict[str, Any]:
    only = options["only"]
    options |= {"world": "lenient", "keys": "lenient", "only": None}
    entries = _core.load(ranks, path, _core.State(True), options)["unused"]
    names = {name for name in map(_core.tracked_name_of, entries) if name is not None}
    if only is not None and (unknown := set(only) - names):
        raise UsageError(f"`only` names {sorted(unknown)}, but the file has {sorted(names)}")
    objects: dict[str, Any] = dict.fromkeys(sorted(names if only is None else only))
    state = State(_core.State(True), objects, may_rebind=True, whole_file=True)
    _core.load(ranks, path, state.core, options)
    return objects
