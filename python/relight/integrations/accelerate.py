"""Tracks all that an `Accelerator` has prepared."""

from collections.abc import Iterator
from typing import Any

from .._data.loader import resumable
from .._errors import UsageError
from .._run.run import Run
from ._common import as_tracked, innermost, require_supported_accelerator, track_each


def track(run: Run, accelerator: Any) -> Run:
    """Call it after `prepare` and `register_for_checkpointing`, and before `run.resume()`.

    The prepared loaders become resumable in place, and `run.epoch` follows the first of them.
    """
    require_supported_accelerator(accelerator)
    if not accelerator._models:
        raise UsageError("the accelerator has not prepared a model yet")
    track_each(run, "model", map(as_tracked, accelerator._models))
    track_each(run, "optimizer", (innermost(one, "optimizer") for one in accelerator._optimizers))
    track_each(run, "scheduler", (innermost(one, "scheduler") for one in accelerator._schedulers))
    track_each(run, "scaler", filter(None, [accelerator.scaler]))
    track_each(run, "loader", map(_make_resumable, accelerator._dataloaders))
    track_each(run, "custom", accelerator._custom_objects)
    return run.track(accelerator=_Accumulation(accelerator))


class _Accumulation:
    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._accelerator.step, "synced": self._accelerator.sync_gradients}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._accelerator.step = state["step"]
        self._accelerator.gradient_state._set_sync_gradients(state["synced"])


def _make_resumable(loader: Any) -> Any:
    """The program holds the loader itself, so its iteration is led to a wrapper around its twin."""
    kind = getattr(type(loader), "_before_relight", type(loader))
    twin = object.__new__(kind)
    twin.__dict__ = vars(loader)
    wrapped = resumable(twin)

    def iterate(_: object) -> Iterator[Any]:
        return iter(wrapped)

    led = type(kind.__name__, (kind,), {"__iter__": iterate, "_before_relight": kind})
    vars(object)["__class__"].__set__(loader, led)  # the loader's own `__class__` is a property
    return wrapped
