"""Modules, under the keys that they would have without their wrappers."""

import types
from collections.abc import Container
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ..._core import Entry
from ..._state import registry
from ..._state.notes import exchange_versions
from ..._state.walk import Walk
from ..._state.wrappers import Renamed, WithoutBase
from . import base_weights, module_attributes, module_keys, module_notes, pretrained, views
from .declared import Declared
from .module_loading import ModuleLoad, declare_item
from .module_notes import Parts


def _regroups_gradients(wrapper: Any) -> bool:
    """After its first step. With two terms, the order of a sum makes no difference."""
    if not isinstance(wrapper, DistributedDataParallel):
        return False
    rebuilds = wrapper.static_graph or not wrapper.find_unused_parameters
    return bool(rebuilds and wrapper.process_group.size() > 2)


def state_dict_of(module: Any) -> Any:
    try:
        return module.state_dict(keep_vars=True)
    except TypeError:  # its own state_dict takes no arguments
        return module.state_dict()


def _as_it_was_saved(module: Any, rename: Any, entry: Entry) -> Any:
    """For a file that may be of the first release."""
    inner = module_keys.unwrapped_by_attribute(module)
    if inner is module or all(
        entry[rename(module_keys.unwrapped_key(module, key))].is_stored()
        for key in state_dict_of(module)
    ):
        return module
    if len(state_dict_of(module)) > len(state_dict_of(inner)):
        entry.note_inexact(f"the file has only the {type(inner).__name__} inside it")
    return inner


def _not_given(parts: Parts, live: Any) -> dict[str, Any]:
    """The parameters that a module's own `state_dict` omits, or of which it gives copies."""
    given = {id(item) for item in live.values()}
    others = {
        name + key: parameter
        for _, name, part in parts
        for key, parameter in part._parameters.items()
        if parameter is not None and id(parameter) not in given
    }
    memory = views.memory_of(live.values()) if others else set()
    return {name: one for name, one in others.items() if not views.memory_of([one]) & memory}


def _left_out(parts: Parts, live: Any, entry: Entry, walk: Walk) -> dict[str, Any]:
    """Those that it omits. An optimizer may hold any of them, and needs their names."""
    if not (others := _not_given(parts, live)):
        return {}
    for name, parameter in others.items():
        walk.shared(Declared).name(parameter, entry[name])
    keys = {module_keys.unwrapped_key(parts[0][2], key) for key in live}
    left_out = {name: one for name, one in others.items() if name not in keys}
    # With as many entries, it has only renamed them.
    trained = [name for name, one in left_out.items() if one.requires_grad and one.grad is not None]
    if trained and len(live) < sum(1 for _ in parts[0][2].parameters()):
        entry.note_gap(f"{entry.label}.{trained[0]} is trained, and is not in the state_dict")
    return left_out


def _save_versions(parts: Parts, live: Any, entry: Entry) -> None:
    if metadata := getattr(live, "_metadata", None):
        own = {name[:-1]: metadata[path[:-1]] for path, name, _ in parts if path[:-1] in metadata}
        exchange_versions(entry, types.SimpleNamespace(_metadata=own))


def _holds_all(
    parts: Parts, versions: dict[str, int] | None, entry: Entry, keys: list[str]
) -> bool:
    """Whether this rank has the whole model that the keys belong to, and not a pipeline's stage."""
    if entry.world[1] == 1:
        return True
    own = {name[:-1] for _, name, _ in parts}
    saved = own if versions is None else versions.keys()
    return all(key.rpartition(".")[0] in saved for key in keys) and not (
        entry.resized_from and saved - own
    )


class Modules(registry.Adapter):
    def declare(self, thing: Any, entry: Entry, walk: Walk) -> None:
        is_renamed = isinstance(thing, Renamed)
        module = thing.module if isinstance(thing, Renamed | WithoutBase) else thing
        rename = thing.key if is_renamed else str
        if walk.generators_only:
            walk.shared(Declared).declare_gpus(module.parameters(), entry)
            return
        if entry.loading and any(map(_regroups_gradients, module.modules())):
            entry.note_inexact(
                "DDP adds gradients up in another order in a job's first step, unless it has "
                "find_unused_parameters=True"
            )
        module, versions = module_keys.unwrapped(module), None
        if entry.loading and (is_renamed or (versions := exchange_versions(entry, None)) is None):
            module = _as_it_was_saved(module, rename, entry)
        parts, live = module_keys.parts_of(module), state_dict_of(module)
        left_out = _left_out(parts, live, entry, walk)

        def name_of(key: str) -> str:
            return rename(module_keys.unwrapped_key(module, key))

        # On other ranks, a stage's own paths mean other layers.
        regrown = {}
        if not (is_renamed and entry.resized_from):
            regrown = _declare_notes(parts, left_out, entry, walk)
        module_notes.declare_mesh(list(live.values()), versions is not None, entry)
        if entry.loading:
            load = ModuleLoad(parts, live, name_of, entry, walk)
            load.use_versions(versions or {})
            load.regrow(regrown)
            load.keep(() if is_renamed else base_weights.check(module, live, entry))
            load.add_left_out({} if is_renamed else left_out)
            load.declare(lambda keys: not is_renamed and _holds_all(parts, versions, entry, keys))
            return
        base: Container[str] = ()
        if not is_renamed:
            _save_versions(parts, live, entry)
            of_adapter = pretrained.declare(parts, len(live), entry)
            if isinstance(thing, WithoutBase):
                base = base_weights.leave_out(module, live, set(of_adapter), entry)
        for key, item in live.items():
            if torch.nn.parameter.is_lazy(item) or (base and name_of(key) in base):
                walk.shared(Declared).name(item, entry[name_of(key)])
            else:
                declare_item(key, item, entry[name_of(key)], module, walk)


def _declare_notes(
    parts: Parts, left_out: dict[str, Any], entry: Entry, walk: Walk
) -> dict[str, Any]:
    module_notes.declare_frozen(parts, entry)
    module_notes.declare_modes(parts, entry)
    module_notes.note_unreduced_gradients(parts, entry)
    unchanged = module_attributes.declare(parts, entry, walk)
    frozen = {
        name: one
        for name, one in left_out.items()
        if not one.requires_grad and not entry[name].is_stored()
    }
    module_notes.declare_left_out(unchanged | frozen, entry)
    return module_notes.declare_regrown(parts, entry, walk)


def register() -> None:
    for kind in (torch.nn.Module, Renamed, WithoutBase):
        registry.register(kind, Modules())
