"""What the integrations share."""

import inspect
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .._core import Entry
from .._data.packing import UnstorableError, pack, unpack
from .._errors import UsageError
from .._run.run import Run
from .._run.trainable import Trainable
from .._state import registry
from .._state.notes import exchange_note
from .._state.walk import Walk


def require_hooks(owner: object, paths: Iterable[str], framework: str, tested: str) -> None:
    """Each is a dotted path, and then any arguments that a method must have."""
    for path, *arguments in map(str.split, paths):
        try:
            found = operator.attrgetter(path)(owner)
        except AttributeError:
            lacking = path
        else:
            known = inspect.signature(found).parameters if arguments else {}
            if not (lacking := ", ".join(one for one in arguments if one not in known)):
                continue
            lacking = f"{lacking} in {path}"
        raise unknown_version(f"it has no {lacking}", framework, tested)


def unknown_version(why: str, framework: str, tested: str) -> UsageError:
    version = sys.modules[framework].__version__
    return UsageError(
        f"Relight cannot resume exactly with {framework} {version}, since {why}. It is tested "
        f"with {tested}"
    )


def as_tracked(model: Any) -> Any:
    """With PEFT, a checkpoint need not hold the base."""
    peft = sys.modules.get("peft")
    has_adapter = peft and any(isinstance(part, peft.PeftModel) for part in model.modules())
    return Trainable(model) if has_adapter else model


def track_each(run: Run, name: str, things: Iterable[object]) -> None:
    """As `model`, `model_1` and so on."""
    for number, thing in enumerate(things):
        run.track({f"{name}_{number}" if number else name: thing})


def innermost(thing: Any, attribute: str) -> Any:
    """Without Accelerate's wrappers."""
    while type(thing).__module__.startswith("accelerate."):
        thing = getattr(thing, attribute)
    return thing


class Record:
    """Plain data of any shape that `relight check` does not compare, such as logged times.

    After a resize, a new rank gets rank 0's. One that `is_common` is always rank 0's.
    """

    def __init__(
        self, take: Callable[[], Any], give: Callable[[Any], None], is_common: bool = False
    ) -> None:
        self.take, self.give, self.is_common = take, give, is_common


class _Records(registry.Adapter):
    def declare(self, thing: Record, entry: Entry, walk: Walk) -> None:
        if walk.generators_only:
            return
        packed = None
        try:
            if not entry.loading and (data := thing.take()) is not None:
                packed = pack(data)
        except UnstorableError as error:
            entry.note_gap(f"{entry.label} has {error}, which cannot be stored")
        if stored := exchange_note(entry, "record", packed, thing.is_common):
            entry.on_loaded(lambda: thing.give(unpack(stored)))


registry.register(Record, _Records())


def require_supported_accelerator(accelerator: Any) -> None:
    hooks = ["_models", "_optimizers", "_schedulers", "_dataloaders", "_custom_objects", "step"]
    hooks += ["scaler", "gradient_state._set_sync_gradients"]
    require_hooks(accelerator, hooks, "accelerate", "1.16.0")
    kind = accelerator.distributed_type.name
    if kind in ("DEEPSPEED", "MEGATRON_LM", "XLA") or (kind == "FSDP" and not accelerator.is_fsdp2):
        raise UsageError(f"Relight works with DDP and FSDP2, and cannot save the state of {kind}")
