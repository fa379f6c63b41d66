"""Watches every optimizer's steps, through PyTorch's global hook."""

import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from ..._state import usage

_Spent = dict[int, tuple["weakref.ref[torch.Tensor]", int]]
"""By a parameter's id, the gradient that the last step used, and its version then."""

_modes: WeakIdKeyDictionary = WeakIdKeyDictionary()


def note_asked(optimizer: object) -> None:
    """A tracked object that asks for its `state_dict` is taken to save it."""
    if usage.is_declaring():
        usage.use_of(optimizer).is_tracked = True


def watch_mode(module: torch.nn.Module) -> bool:
    """Whether it was in training mode at the last step of an optimizer. True if none has come."""
    return _modes.setdefault(module, True)  # type: ignore[no-any-return,no-untyped-call]


def _after_step(optimizer: Any, *_: object) -> None:
    if torch.compiler.is_compiling():
        return
    use = usage.note_use(optimizer)
    if usage.note_step():
        for module in list(_modes):
            _modes[module] = module.training
    if "spent" not in use.details and hasattr(optimizer, "_optimizer_state_dict_pre_hooks"):
        optimizer.register_state_dict_pre_hook(note_asked)
    parameters = [one for group in optimizer.param_groups for one in group["params"]]
    use.details["spent"] = {
        id(one): (weakref.ref(gradient), gradient._version)
        for one in parameters
        if (gradient := one.grad) is not None and not gradient.is_inference()
    }
    if use.is_tracked and "never_zeroed" not in use.details:
        _find_out_if_zeroed(parameters, use.details)


def _find_out_if_zeroed(parameters: list[Any], details: dict[str, Any]) -> None:
    """Once, from what the next backward pass finds."""
    probe = next(
        (one for one in parameters if one.requires_grad and id(one) in details["spent"]), None
    )
    if probe is None:
        return
    details["never_zeroed"], held = False, weakref.ref(probe)

    def look(_: torch.Tensor) -> None:
        if (parameter := held()) is not None:
            details["never_zeroed"] = is_spent(parameter, details["spent"])
        handle.remove()

    handle = probe.register_hook(torch.utils.hooks.unserializable_hook(look))  # type: ignore[no-untyped-call]


def is_spent(parameter: torch.Tensor, spent: _Spent) -> bool:
    """Whether its gradient is as the last step left it."""
    gradient, seen = parameter.grad, spent.get(id(parameter))
    return (
        gradient is not None
        and seen is not None
        and seen[0]() is gradient
        and seen[1] == gradient._version
    )


def spent_gradients() -> _Spent:
    """Those that the program is going to drop. Of two optimizers' steps, the later counts."""
    spent: _Spent = {}
    for use in sorted(usage.all_uses(), key=lambda use: use.last_used):
        if not use.details.get("never_zeroed"):
            spent |= use.details.get("spent", {})
    return spent


def watch_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)
