"""To and from the directories of torch.distributed.checkpoint, with each rank on its own shards."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict as parts
from torch.distributed.checkpoint.api import CheckpointException

from .. import _core
from .._errors import IncompatibleError, IoError, UsageError
from .._launch.world import rank
from .._run.options import Path
from .._run.reports import ResumeReport
from .._run.run import Run
from .._state.wrappers import WithoutBase

_STEP_NAMES = ("step", "global_step", "steps", "iteration", "iter_num")


def resume(run: Run, directory: Path, *, step: int | None = None, **options: Any) -> ResumeReport:
    """Is `run.resume(**options)`, but a run without a checkpoint takes over DCP's `directory`.

    DCP's own load fills the tracked model, its optimizer, and other objects with a `state_dict`
    that the directory has under their names. The run goes on from the directory's step, or from
    `step`, and saves at once. The report then says `resumed`, and has no `load`. Collective.
    DCP unpickles the metadata, so it must be trusted.
    """
    report = run.resume(**options)
    if report.resumed:
        return report
    with _errors(directory):
        keys = set(dcp.FileSystemReader(directory).read_metadata().state_dict_metadata)
        found, left_out = _Takeover(run, keys).load(directory)
    if (step := found if step is None else step) is None:
        raise UsageError(f"{os.fspath(directory)!r} does not tell its step, so pass step=")
    run.step = step
    run.save()
    if rank() == 0:
        lacking = ", ".join([*left_out, "the random generators"])
        _core.warn(f"took over step {step} from {os.fspath(directory)!r}, without {lacking}")
    return ResumeReport(resumed=True, step=step, load=None, skipped=[], changed_config=[])


def save(run: Run, directory: Path, *, under: str | None = None) -> None:
    """Writes a directory that `dcp.load` reads, as `get_state_dict` lays it out. Collective.

    Its keys are "step" and the tracked names of the model, its optimizer and other objects with a
    `state_dict`. With `under`, they lie below that key and "optimizer" becomes "optim", so that
    `under="app"` gives the layout of DCP's tutorial.
    """
    (name, model), optimizers, others = _tracked(run)
    state = {name: parts.get_model_state_dict(model), "step": run.step}
    for name, optimizer in optimizers.items():
        key = "optim" if under and name == "optimizer" else name
        state[key] = parts.get_optimizer_state_dict(model, optimizer)
    state |= {name: thing.state_dict() for name, thing in others.items()}
    with _errors(directory):
        dcp.save({under: state} if under else state, checkpoint_id=directory)


@contextlib.contextmanager
def _errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, CheckpointException) as error:
        failures = getattr(error, "failures", {0: (error,)})
        cause = failures[min(failures)][0]
        kind = IoError if isinstance(cause, OSError) else IncompatibleError
        raise kind(f"DCP's directory {os.fspath(directory)!r}: {cause}") from error


def _tracked(run: Run) -> tuple[tuple[str, Any], dict[str, Any], dict[str, Any]]:
    """The model with its name, and by their names the optimizers and what else has a state."""
    objects = {
        name: thing.module if isinstance(thing, WithoutBase) else thing
        for name, thing in run._open()[1].objects.items()
    }
    models = [(name, one) for name, one in objects.items() if isinstance(one, torch.nn.Module)]
    if not models:
        raise UsageError("the run tracks no module")
    model = next((one for one in models if one[0] == "model"), models[0])
    optimizers = {k: one for k, one in objects.items() if isinstance(one, torch.optim.Optimizer)}
    others = {
        name: thing
        for name, thing in objects.items()
        if hasattr(thing, "state_dict") and name not in (model[0], *optimizers)
    }
    return model, optimizers, others


def _outermost(keys: Iterable[str], used: Iterable[str]) -> list[str]:
    """Names a whole optimizer once, and not by each of its keys."""

    def prefixes(key: str) -> Iterator[str]:
        return itertools.accumulate(key.split("."), "{}.{}".format)

    shared = {prefix for key in used for prefix in prefixes(key)}
    names = sorted({next((one for one in prefixes(key) if one not in shared), key) for key in keys})
    return names[:20] + [f"{len(names) - 20} more"] * (len(names) > 20)


class _Takeover:
    """DCP joins nested keys with dots, and each program nests them in its own way."""

    def __init__(self, run: Run, keys: set[str]) -> None:
        self._run, self._keys = run, keys
        self._state: dict[str, Any] = {}

    def _choose(self, prefixes: Iterable[str], name: str) -> str:
        found = sorted(set(prefixes))
        named = [one for one in found if one.split(".")[-2:] == [name, ""]]
        if len(named or found) != 1:
            several = f"it could be any of {found}" if found else "nothing there has its keys"
            raise IncompatibleError(f"cannot find {name!r} in DCP's directory: {several}")
        return (named or found)[0]

    def _add(self, prefix: str, state: dict[str, Any]) -> None:
        self._state |= {prefix + key: item for key, item in state.items()}

    def _loaded(self, prefix: str, keys: Iterable[str]) -> dict[str, Any]:
        return {key: self._state[prefix + key] for key in keys}

    def _prefixes_of(self, key: str) -> list[str]:
        return [one.removesuffix(key) for one in self._keys if f".{one}".endswith(f".{key}")]

    def load(self, directory: Path) -> tuple[int | None, list[str]]:
        """Returns the step, if it can tell, and what either side has and the other lacks."""
        (name, model), optimizers, others = _tracked(self._run)
        weights = parts.get_model_state_dict(model)
        fitting = self._prefixes_of(next(iter(weights)))
        whole = [one for one in fitting if all(one + key in self._keys for key in weights)]
        self._add(model_at := self._choose(whole or fitting, name), weights)
        taken, after = [name], []
        for name, optimizer in optimizers.items():
            after.append(self._add_optimizer(name, model, optimizer))
        for name, thing in others.items():
            state = thing.state_dict()
            places = (key.partition(f"{name}.") for key in self._keys)
            found = {first + own for first, own, _ in places if own and first in model_at}
            if len(found) == 1 and isinstance(state, dict):
                self._add(prefix := found.pop(), state)
                after.append((prefix, list(state), thing.load_state_dict))
                taken.append(name)
        used = tuple(self._state)
        rest = [key for key in self._keys - set(used) if not key.startswith(used)]
        step_keys = [key for key in rest if key.rpartition(".")[2] in _STEP_NAMES]
        step_key = min(step_keys, key=len, default=None)
        self._add_step(step_key, directory)

        dcp.load(self._state, checkpoint_id=directory)
        parts.set_model_state_dict(model, self._loaded(model_at, weights))
        for prefix, keys, give in after:
            give(self._loaded(prefix, keys))
        lacking = self._run._open()[1].objects.keys() - {*taken, *optimizers}
        left_out = sorted(lacking) + _outermost(set(rest) - {step_key}, used)
        return self._step(step_key, optimizers.values()), left_out

    def _add_optimizer(self, name: str, model: Any, optimizer: Any) -> Any:
        places = (key.partition("param_groups.") for key in self._keys)
        prefix = self._choose((first for first, found, _ in places if found), name)
        is_flat = not any(key.startswith(f"{prefix}param_groups.0.params") for key in self._keys)
        options = parts.StateDictOptions(flatten_optimizer_state_dict=is_flat)
        state = parts.get_optimizer_state_dict(model, optimizer, options=options)
        self._add(prefix, state)

        def give(loaded: Any) -> None:
            parts.set_optimizer_state_dict(model, optimizer, loaded, options=options)

        return prefix, list(state), give

    def _add_step(self, key: str | None, directory: Path) -> None:
        if key:
            stored: Any = dcp.FileSystemReader(directory).read_metadata().state_dict_metadata[key]
            is_tensor = hasattr(stored, "size")
            self._state[key] = torch.zeros(stored.size, dtype=torch.int64) if is_tensor else 0

    def _step(self, key: str | None, optimizers: Iterable[Any]) -> int | None:
        if key:
            return int(self._state[key])
        states = (state for one in optimizers for state in one.state.values())
        return max((int(state["step"]) for state in states if "step" in state), default=None)
