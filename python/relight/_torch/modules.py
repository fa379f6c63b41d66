"""Modules, under the keys that they would have without their wrappers."""

import copy
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from .._core import Entry
from .._wrappers import Renamed

if TYPE_CHECKING:
    from .._walk import Walk

_PARALLEL = (DistributedDataParallel, DataParallel)


def _unwrapped_key(module: Any, key: str) -> str:
    if "module." not in key and "_orig_mod." not in key:
        return key
    kept = []
    for step in key.split("."):
        is_parallel = isinstance(module, _PARALLEL)
        if step != "_orig_mod" and not (step == "module" and is_parallel):
            kept.append(step)
        module = getattr(module, step, None)
    return ".".join(kept)


def _is_extra_state(key: str) -> bool:
    return key.rpartition(".")[2] == "_extra_state"


def is_state_dict(data: object) -> bool:
    return isinstance(data, dict) and all(
        isinstance(key, str) and (isinstance(item, torch.Tensor) or _is_extra_state(key))
        for key, item in data.items()
    )


def stand_in(state_dict: dict[str, Any]) -> object:
    """What is saved as the module was, without the prefixes of its wrappers."""
    items = {key.replace("_orig_mod.", ""): item for key, item in state_dict.items()}
    if all(key.startswith("module.") for key in items):
        items = {key.removeprefix("module."): item for key, item in items.items()}
    if not any(map(_is_extra_state, items)):
        return items
    return type("StandIn", (torch.nn.Module,), {"state_dict": lambda _: items})()


def _regroups_gradients(wrapper: Any) -> bool:
    """After its first step. With two terms, the order of a sum makes no difference."""
    if not isinstance(wrapper, DistributedDataParallel):
        return False
    rebuilds = wrapper.static_graph or not wrapper.find_unused_parameters
    return bool(rebuilds and wrapper.process_group.size() > 2)


def declare(tracked: torch.nn.Module | Renamed, entry: Entry, walk: "Walk") -> None:
    module, rename = (
        (tracked.module, tracked.key) if isinstance(tracked, Renamed) else (tracked, str)
    )
    if entry.loading and any(map(_regroups_gradients, module.modules())):
        entry.note_inexact(
            "DDP adds gradients up in another order in a job's first step, unless it has "
            "find_unused_parameters=True"
        )
    while isinstance(module, _PARALLEL) or hasattr(module, "_orig_mod"):
        module = module._orig_mod if hasattr(module, "_orig_mod") else module.module
    try:
        live = module.state_dict(keep_vars=True)
    except TypeError:  # its own state_dict takes no arguments
        live = module.state_dict()
    loaded = copy.copy(live)  # with its `_metadata`
    for key, item in live.items():
        place = entry[rename(_unwrapped_key(module, key))]
        if _is_extra_state(key):  # which may change its shape
            loaded[key] = walk.declare_data(item, place, is_state_dict=True)
        else:
            loaded[key] = walk.declare_item(item, place)
    # The tensors are filled by then. This is for hooks, extra state and entries that are copies.
    entry.on_loaded(lambda: module.load_state_dict(loaded))
