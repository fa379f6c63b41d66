"""Hands a file's entries to a module, whose own code decides what fits wherever it has any."""

import copy
import inspect
from collections.abc import Callable, Container
from typing import Any

import torch

from ... import _core
from ..._core import Entry
from ..._errors import IncompatibleError
from ..._state.decoder import settled
from ..._state.encoder import TREE, Rule
from ..._state.matching import top_keys
from ..._state.walk import Walk
from . import module_keys, tensors, views
from .declared import Declared
from .module_notes import Parts

_ONLY_RENAME = (
    "torch.distributed",
    "torch._dynamo",
    "torch.nn.modules.batchnorm",
    "torch.nn.modules.instancenorm",
)
"""Their code for loading changes no shape, so a file that does not fit can be refused untouched."""


def _load_code(part: Any) -> list[Any]:
    own = (
        []
        if type(part)._load_from_state_dict is torch.nn.Module._load_from_state_dict
        else [part._load_from_state_dict]
    )
    return own + [getattr(hook, "hook", hook) for hook in part._load_state_dict_pre_hooks.values()]


def _has_own_load(module: Any) -> bool:
    return getattr(module.load_state_dict, "__func__", None) is not torch.nn.Module.load_state_dict


def _adapts(code: list[Any]) -> bool:
    return any(not str(getattr(one, "__module__", "")).startswith(_ONLY_RENAME) for one in code)


class ModuleLoad:
    """`live` is the module's `state_dict`, and `name_of` gives a key's name in the file."""

    def __init__(
        self, parts: Parts, live: Any, name_of: Callable[[str], str], entry: Entry, walk: Walk
    ) -> None:
        self._module, self._parts, self._live = parts[0][2], parts, live
        self._name_of, self._entry, self._walk = name_of, entry, walk
        self._loaded = copy.copy(live)  # with its `_metadata`
        self._label = entry.label
        self._left_out: dict[str, Any] = {}
        self._kept: Container[str] = ()
        self._upgraded: tuple[str, ...] = ()
        # By unwrapped path, the path of each submodule that may adapt what it is given.
        self._adapting = {name: path for path, name, part in parts if _adapts(_load_code(part))}
        if _has_own_load(self._module) and _adapts([self._module.load_state_dict]):
            self._adapting[""] = ""

    def use_versions(self, versions: dict[str, int]) -> None:
        metadata, upgraded = copy.copy(getattr(self._live, "_metadata", {})), []
        for path, name, _ in self._parts if self._adapting else ():
            own, saved = metadata.get(path[:-1], {}), versions.get(name[:-1])
            if saved is not None and saved != own.get("version", saved):
                metadata[path[:-1]] = own | {"version": saved}
                upgraded.append(name)
        if upgraded:
            self._loaded._metadata, self._upgraded = metadata, tuple(upgraded)

    def regrow(self, buffers: dict[str, tuple[Any, str]]) -> None:
        paths = {id(part): module_keys.visible(path) for path, _, part in self._parts}
        for owner, name in buffers.values():
            key, live = paths[id(owner)] + name, owner._buffers.get(name)
            stored = self._entry[self._name_of(key)].stored_tensor()
            if not stored or torch.nn.parameter.is_lazy(live):
                continue
            if live is None or not tensors.PLAIN.fits(live, *stored):
                like = live if live is not None else next(self._module.parameters(), None)
                self._loaded[key] = made = tensors.PLAIN.allocate(*stored, None, like)
                self._entry.on_loaded(_setter(owner._buffers, name, made))

    def keep(self, names: Container[str]) -> None:
        """The file has left these out on purpose."""
        self._kept = names

    def add_left_out(self, parameters: dict[str, Any]) -> None:
        """A `state_dict` of the trainable weights alone may have had more when it was saved."""
        self._left_out = parameters
        for name, parameter in parameters.items():
            if self._entry[name].is_stored():
                self._walk.declare(parameter, self._entry[name].steady())

    def declare(self, may_take_others: Callable[[list[str]], bool]) -> None:
        """`may_take_others` tells from the file's keys whether all of them are this module's."""
        prefixes, entry, lacking = tuple(self._adapting), self._entry, []
        for key, item in list(self._loaded.items()):
            place = entry[self._name_of(key)].steady()
            adapts = bool(prefixes) and module_keys.unwrapped_key(self._module, key).startswith(
                prefixes
            )
            is_absent = adapts and not (place.is_stored() or place[TREE].is_stored())
            if (self._kept and self._name_of(key) in self._kept) or (
                is_absent and place.is_excluded()
            ):
                self._walk.shared(Declared).name(item, place)
            elif torch.nn.parameter.is_lazy(item):
                self._materialize(key, item, place)
            elif (
                is_absent and not entry.lenient_about_keys and self._is_stored_nowhere(item, place)
            ):
                lacking.append(key)
                del self._loaded[key]
            elif adapts and isinstance(item, torch.Tensor) and views.is_addressable(item):
                self._loaded[key] = self._for_own_code(key, item, place)
            else:
                self._loaded[key] = declare_item(key, item, place, self._module, self._walk)
        others = (
            self._take_others(may_take_others) if prefixes and not entry.lenient_about_keys else []
        )
        if lacking and not others:
            entry.note_inexact(
                f"the file lacks {', '.join(lacking[:3])}, which is left to the module"
            )
        entry.on_loaded(self._apply)

    def _is_stored_nowhere(self, item: Any, place: Entry) -> bool:
        """Other formats keep one name of a tied weight."""
        twins = (key for key, other in self._live.items() if other is item)
        if any(self._entry[self._name_of(key)].is_stored() for key in twins):
            return False
        if isinstance(item, torch.Tensor):
            self._walk.shared(Declared).name(item, place)
        return isinstance(item, torch.Tensor) or not place.stored_keys()

    def _materialize(self, key: str, lazy: Any, place: Entry) -> None:
        """The module's own hook does, from the shape that it is given."""
        declared = self._walk.shared(Declared)
        declared.name(lazy, place)
        if stored := place.stored_tensor():
            made = torch.empty(stored[1], dtype=lazy.dtype, device=lazy.device)
            self._loaded[key] = declared.stand_ins[id(lazy)] = self._walk.declare(made, place)

    def _for_own_code(self, key: str, item: torch.Tensor, place: Entry) -> Any:
        stored = place.stored_tensor()
        is_upgraded = module_keys.unwrapped_key(self._module, key).startswith(self._upgraded)
        if stored and place.lenient_about_dtypes and item.is_floating_point():
            stored = views.DTYPE_NAMES[item.dtype], stored[1]
        if not stored or (tensors.PLAIN.fits(item, *stored) and not is_upgraded):
            return declare_item(key, item, place, self._module, self._walk)
        if stored[0] != (dtype := views.DTYPE_NAMES[item.dtype]) and item.is_floating_point():
            place.note_inexact(f"it is {stored[0]} in the file but {dtype} here")
        self._walk.shared(Declared).name(item, place)
        return self._walk.declare(tensors.PLAIN.allocate(*stored, None, item), place)

    def _take_others(self, may_take: Callable[[list[str]], bool]) -> list[str]:
        keys, own = (
            top_keys(self._entry),
            {self._name_of(key) for key in (*self._live, *self._loaded)},
        )
        own.update(self._left_out)
        others = [key for key in keys if key not in own and key.startswith(tuple(self._adapting))]
        if not others or not may_take(keys):
            return []
        for key in others:
            name = max((one for one in self._adapting if key.startswith(one)), key=len)
            path = module_keys.visible(self._adapting[name]) + key.removeprefix(name)
            self._loaded[path] = self._walk.declare_data(
                None, self._entry[key], Rule.GIVEN, type(self._module)
            )
        return others

    def _apply(self) -> None:
        module, loaded = self._module, self._loaded
        loaded.update({key: settled(item) for key, item in loaded.items()})
        if not self._needs_call():
            return
        is_lax = not _has_own_load(module) or (
            bool(self._left_out)
            and "strict" in inspect.signature(module.load_state_dict).parameters
        )
        try:
            result = (
                module.load_state_dict(loaded, strict=False)
                if is_lax
                else module.load_state_dict(loaded)
            )
        except RuntimeError as error:
            raise IncompatibleError(" ".join(str(error).split())) from error
        missing = [key for key in getattr(result, "missing_keys", ()) if key in self._live]
        unexpected = list(getattr(result, "unexpected_keys", ()))
        if missing or unexpected:
            complaint = f"the module lacks {missing[:3]} and does not take {unexpected[:3]}"
            if is_lax:
                raise IncompatibleError(complaint)
            _core.warn(f"{self._label}: {complaint}")

    def _needs_call(self) -> bool:
        """The tensors are filled by now, so it is for hooks, extra state and copies."""
        parts = [part for _, _, part in self._parts]
        held = {
            id(one)
            for part in parts
            for one in (*part._parameters.values(), *part._buffers.values())
        }
        return (
            _has_own_load(self._module)
            or not held.issuperset(map(id, self._loaded.values()))
            or any(_load_code(part) or part._load_state_dict_post_hooks for part in parts)
        )


def _setter(holder: dict[str, Any], name: str, value: Any) -> Callable[[], None]:
    return lambda: holder.update({name: value})


def declare_item(key: str, item: Any, place: Entry, module: Any, walk: Walk) -> Any:
    if not isinstance(item, torch.Tensor) or module_keys.is_extra_state(
        key
    ):  # which may change its shape
        result = []
        place.named(lambda: result.append(walk.declare_data(item, place, Rule.GIVEN, type(module))))
        return result[0]
    if not views.is_addressable(item):
        walk.shared(Declared).name(item, place)  # it may be stored as other tensors
    return walk.declare(item, place)
