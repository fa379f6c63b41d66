"""The frozen tensors of a model that is being fine-tuned, of which a file has only the hashes."""

import collections
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ... import _core
from ..._core import Entry
from ..._errors import UsageError
from ..._state.notes import exchange_note
from . import dtensors, module_keys, views

_known: WeakIdKeyDictionary = WeakIdKeyDictionary()
"""By module, so that a program may wrap it anew for each save."""


def _views(tensors: dict[str, Any]) -> dict[str, Any]:
    """Of this rank's part of each, where the core can read that."""
    local = {
        key: dtensors.local_of(one) if dtensors.is_dtensor(one) else one
        for key, one in tensors.items()
        if isinstance(one, torch.Tensor)
    }
    return {key: views.direct_view(one) for key, one in local.items() if views.is_data(one)}


def _is_frozen(item: Any) -> bool:
    if not isinstance(item, torch.Tensor) or torch.nn.parameter.is_lazy(item):
        return False
    if isinstance(item, torch.nn.Parameter):
        return not item.requires_grad
    return item.numel() * item.element_size() >= _core.BaseWeights.least_buffer_bytes


def _by_name(module: Any, live: Any) -> dict[str, Any]:
    return {module_keys.unwrapped_key(module, key): item for key, item in live.items()}


def remember(module: Any, state_dict: Callable[[Any], Any]) -> None:
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"relight.Trainable takes a module, not a {type(module).__name__}")
    if (module := module_keys.unwrapped(module)) not in _known:
        live = _by_name(module, state_dict(module)).items()
        _known[module] = _core.BaseWeights(_views({k: one for k, one in live if _is_frozen(one)}))


def _changed_on_any_rank(frozen: dict[str, Any], same: Container[str]) -> list[str]:
    """A sharded tensor is stored by all its ranks or by none."""
    by_mesh = collections.defaultdict(list)
    for key, tensor in frozen.items():
        if dtensors.is_dtensor(tensor) and tensor.device_mesh.get_coordinate() is not None:
            by_mesh[tensor.device_mesh].append(key)
    changed = []
    for mesh, keys in by_mesh.items():
        counts = torch.tensor([int(key not in same) for key in keys], device=mesh.device_type)
        for group in mesh.get_all_groups():
            torch.distributed.all_reduce(counts, group=group)
        changed += [key for key, count in zip(keys, counts.tolist(), strict=True) if count]
    return changed


def _layouts(tensors: dict[str, Any]) -> dict[str, str]:
    return {k: dtensors.layout_of(one) for k, one in tensors.items() if dtensors.is_dtensor(one)}


def leave_out(module: Any, live: Any, needed: Container[str], entry: Entry) -> Container[str]:
    """Saves the hashes of those that are as they were, and returns their names."""
    named = _by_name(module, live).items()
    frozen = {key: one for key, one in named if _is_frozen(one) and key not in needed}
    same: dict[str, str] = _known[module].unchanged(_views(frozen))
    for key in _changed_on_any_rank(frozen, same):
        same.pop(key, None)
    exchange_note(entry, "base", same or None)
    exchange_note(entry, "base_layouts", _layouts({key: frozen[key] for key in same}) or None)
    return same


def check(module: Any, live: Any, entry: Entry) -> Container[str]:
    """Returns the names that the file has left out."""
    if not (saved := exchange_note(entry, "base", None)):
        return ()
    named = _by_name(module, live)
    before, now = exchange_note(entry, "base_layouts", None) or {}, _layouts(named)
    recut = [key for key in saved if before.get(key) != now.get(key)]
    if recut:
        entry.note_inexact(
            f"its base is sharded in another way, so {len(recut)} tensors were not compared"
        )
    keys = [key for key in saved.keys() - recut if not entry[key].is_excluded()]
    entry.check_base(
        {key: saved[key] for key in keys}, _views({key: named.get(key) for key in keys})
    )
    return set(saved)
