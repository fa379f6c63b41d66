"""The keys that a module's entries would have without its wrappers."""

import sys
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

_PARALLEL = (DistributedDataParallel, DataParallel)
_HIDDEN = ("_checkpoint_wrapped_module.", "_fsdp_wrapped_module.")
"""These wrappers take themselves out of a `state_dict`."""


def unwrapped(module: Any) -> Any:
    """Without the wrappers that hold nothing else. Many a class only passes their attributes on."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    wrappers = (*_PARALLEL, frames.OptimizedModule) if frames else _PARALLEL
    while (
        isinstance(module, wrappers)
        and len(module._modules) == 1
        and not (module._parameters or module._buffers)
    ):
        (module,) = module._modules.values()
    return module


def unwrapped_by_attribute(module: Any) -> Any:
    """As the first release did, which so left out what a wrapper of the user's own holds."""
    while isinstance(module, _PARALLEL) or hasattr(module, "_orig_mod"):
        module = module._orig_mod if hasattr(module, "_orig_mod") else module.module
    return module


def unwrapped_key(module: Any, key: str) -> str:
    if "module." not in key and "_orig_mod." not in key:
        return key
    kept = []
    for step in key.split("."):
        is_parallel = isinstance(module, _PARALLEL)
        if step != "_orig_mod" and not (step == "module" and is_parallel):
            kept.append(step)
        module = getattr(module, step, None)
    return ".".join(kept)


def visible(path: str) -> str:
    """A submodule's path as its keys start in a `state_dict`."""
    for hidden in _HIDDEN:
        path = path.replace(hidden, "")
    return path


def parts_of(module: torch.nn.Module) -> list[tuple[str, str, Any]]:
    """Each submodule once, with its path and its unwrapped path. Those end in a dot, if any."""
    paths = ((path and path + ".", part) for path, part in module.named_modules())
    return [
        (
            path,
            visible(unwrapped_key(module, path)) if "_mod" in path or "module." in path else path,
            part,
        )
        for path, part in paths
    ]


def is_extra_state(key: str) -> bool:
    return key.rpartition(".")[2] == "_extra_state"


def is_state_dict(data: object) -> bool:
    return isinstance(data, dict) and all(
        isinstance(key, str) and (isinstance(item, torch.Tensor) or is_extra_state(key))
        for key, item in data.items()
    )


def stand_in(state_dict: dict[str, Any]) -> object:
    """What is saved as the module was, without the prefixes of its wrappers."""
    items = {key.replace("_orig_mod.", ""): item for key, item in state_dict.items()}
    if all(key.startswith("module.") for key in items):
        items = {key.removeprefix("module."): item for key, item in items.items()}
    if not any(map(is_extra_state, items)):
        return items
    return type("StandIn", (torch.nn.Module,), {"state_dict": lambda _: items})()
