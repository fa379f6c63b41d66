"""Finds a module's attributes and the buffers that are not persistent."""

import dataclasses
import functools
from typing import Any

import torch

from ..._core import Entry
from ..._state.attributes import Attributes, declare_attributes
from ..._state.notes import exchange_note
from ..._state.walk import Walk, members
from . import views
from .module_notes import Parts
from .origins import is_torchs

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module())) | {"_initialize_hook", "_load_hook"}
OF_FRAMEWORKS: set[str] = set()
"""An integration adds the names that its framework sets anew in each job."""
_SET_BY_TORCH = ("__", "_dynamo", "_fsdp", "_is_fsdp")
_WRAPPERS = ("torch.distributed", "torch.nn.parallel", "torch._dynamo")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclasses.dataclass
class _OfModules(Attributes):
    buffers: set[str] = dataclasses.field(default_factory=set)
    """The paths of those that are buffers."""

    def put(self, path: str, value: Any) -> None:
        name = path.rpartition(".")[2]
        holder = self.holders.get(path.removesuffix(name), {})
        if "_buffers" in holder and (path in self.buffers or name in holder["_buffers"]):
            holder.pop(name, None)
            holder["_buffers"][name] = value
            holder["_non_persistent_buffers_set"].add(name)
        else:
            holder[name] = value


def _own_attributes(part: Any) -> dict[str, Any]:
    held = vars(part)
    names = held.keys() - _OF_EVERY_MODULE - OF_FRAMEWORKS
    if not is_torchs(part):
        return {name: held[name] for name in names if not name.startswith(_SET_BY_TORCH)}
    if type(part).__module__.startswith(_WRAPPERS):
        return {}
    # A hook computes such a weight anew for each pass.
    computed = {
        key.rpartition("_")[0] for key, _ in part._parameters.items() if part._forward_pre_hooks
    }
    return {name: held[name] for name in names - computed if name[:1] != "_"}


def _saved_tensors(part: Any) -> list[torch.Tensor]:
    buffers = (
        one for key, one in part._buffers.items() if key not in part._non_persistent_buffers_set
    )
    return [one for one in (*part._parameters.values(), *buffers) if one is not None]


def _hooks_of(part: Any) -> int:
    """But for a lazy module's, which goes, and Relight's own."""
    count = sum(len(vars(part)[kind]) for kind in _HOOKS) - ("_initialize_hook" in vars(part))
    for parameter in filter(lambda one: one is not None, part._parameters.values()):
        for hooks in (parameter._backward_hooks, parameter._post_accumulate_grad_hooks):
            count += sum(
                not str(getattr(one, "__module__", "")).startswith("relight.")
                for one in (hooks or {}).values()
            )
    return count


def _hidden_modules(attributes: Attributes, parts: Parts, walk: Walk) -> None:
    """One in a plain list is in no `state_dict`, so a change of its weights is named."""
    lists = {
        path: one for path, one in attributes.values.items() if type(one) in (list, tuple) and one
    }
    hidden = {path: one[0] for path, one in lists.items() if isinstance(one[0], torch.nn.Module)}
    if not hidden:
        return
    roots = [
        parts[0][2],
        *members(walk.tracked, torch.nn.Module),
    ]
    tracked = {id(part) for root in roots for part in root.modules()}
    for path, module in hidden.items():
        if id(module) not in tracked and not any(one is parts[0][2] for one in module.modules()):
            weights = filter(views.is_data, module.parameters())
            attributes.fixtures[f"the module in {path}"] = [
                views.checksum(one.data) for one in weights
            ]


def declare(parts: Parts, entry: Entry, walk: Walk) -> dict[str, Any]:
    """Returns those that are not stored, by their paths."""

    @functools.cache
    def saved_memory() -> set[int]:
        return views.memory_of(item for _, _, part in parts for item in _saved_tensors(part))

    attributes = _OfModules(
        type(parts[0][2]),
        is_saved_elsewhere=lambda array: bool(views.memory_of([array]) & saved_memory()),
        is_collaborator=lambda thing: isinstance(thing, torch.nn.Module | torch.optim.Optimizer),
    )
    for _, name, part in parts:
        attributes.holders[name] = part.__dict__
        if walk.launch or entry.loading:
            attributes.add(name, part, _own_attributes(part))
        for key in part._non_persistent_buffers_set:
            attributes.values[name + key] = part._buffers.get(key)
            attributes.buffers.add(name + key)
        if walk.launch:
            kind = getattr(part, "cls_to_become", None) or type(part)
            attributes.fixtures[name + "(class, parameters or hooks)"] = (
                kind,
                set(part._parameters.keys()),
                _hooks_of(part),
            )
    if walk.launch:
        _hidden_modules(attributes, parts, walk)
    stored = declare_attributes(attributes, entry, walk)
    attributes.buffers.update(
        exchange_note(entry, "buffers", sorted(stored & attributes.buffers) or None) or ()
    )
    return {
        path: one
        for path, one in attributes.values.items()
        if path not in stored
        and isinstance(one, torch.Tensor)
        and views.is_data(one)
        and not attributes.is_saved_elsewhere(one)
    }
