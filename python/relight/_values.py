"""Nested plain data as the core's values, and back. docs/format.md lists the tags.

Nothing is imported or run on a file's word: the only classes that a load makes are those named
here, and those of the objects that it replaces.
"""

import argparse
import collections
import dataclasses
import enum
import os
import pathlib
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ._errors import IncompatibleError, UsageError

Place = tuple[object, ...]
"""The keys, positions and attributes that lead to an object."""

OMITTED = object()
"""In place of a dict's item that a load leaves out."""

_TAG = "py:"
_ORDER = "py:order"
_DEEPEST = 32
_AS_THEY_ARE = {type(None), bool, float, str, bytes}
_SEQUENCES = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
_NAMESPACES = {kind.__name__: kind for kind in (argparse.Namespace, types.SimpleNamespace)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, dict, set)}
_PATHS = {
    kind.__name__: kind
    for kind in (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
}


class Part(NamedTuple):
    """What has entries of its own, such as a tensor. The value only says where it goes."""

    live: Any
    place: Place


def is_record(thing: object) -> bool:
    """Whether its attributes are its data."""
    if type(thing) in _NAMESPACES.values():
        return True
    return dataclasses.is_dataclass(thing) and not isinstance(thing, type)


def fields_of(record: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(record):
        return vars(record)  # type: ignore[no-any-return]
    names = [field.name for field in dataclasses.fields(record)]
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def _is_named_tuple(thing: object) -> bool:
    return isinstance(thing, tuple) and hasattr(thing, "_fields")


class Encoder:
    """`kind_of_part` names the kind of an object that is no plain data, or returns None."""

    def __init__(self, kind_of_part: Callable[[object], str | None], prefix: Place = ()) -> None:
        self.parts: dict[str, Part] = {}
        self.classes: dict[str, Any] = {}
        self.dicts: dict[Place, dict[Any, Any]] = {}
        self.sequences: set[Place] = set()
        self._kind_of_part = kind_of_part
        self._prefix = prefix

    def encode(self, thing: Any, place: Place = ()) -> Any:
        kind = type(thing)
        if kind in _AS_THEY_ARE or (kind is int and -(2**63) <= thing < 2**63):
            return thing
        if len(place) > _DEEPEST:
            self._refuse(place[:4], f"contains itself, or is nested over {_DEEPEST} deep")
        if kind is list:
            return self._items(thing, place)
        if kind in _MAPPINGS.values() or kind is collections.defaultdict:
            self.dicts[place] = thing
        if kind is dict and all(type(key) is str and not key.startswith(_TAG) for key in thing):
            return self._fields(thing, place)
        tag, content = self._tagged(thing, place)
        return {_TAG + tag: content}

    def _items(self, items: Iterable[object], place: Place) -> list[Any]:
        self.sequences.add(place)
        return [self.encode(item, (*place, number)) for number, item in enumerate(items)]

    def _fields(self, fields: dict[str, Any], place: Place) -> dict[str, Any]:
        encoded = {name: self.encode(field, (*place, name)) for name, field in fields.items()}
        names = list(fields)
        return encoded if names == sorted(names) else encoded | {_ORDER: names}

    def _pairs(self, mapping: dict[Any, Any], place: Place) -> list[Any]:
        return [
            [self._hashed(key, place), self.encode(item, (*place, key))]
            for key, item in mapping.items()
        ]

    def _hashed(self, key: object, place: Place) -> Any:
        parts_before = len(self.parts)
        encoded = self.encode(key, (*place, "a key"))
        if len(self.parts) > parts_before:
            self._refuse(place, f"has a {type(key).__name__} as a key or a member")
        return encoded

    def _tagged(self, thing: Any, place: Place) -> tuple[str, Any]:
        kind = type(thing)
        name = kind.__name__
        if part := self._kind_of_part(thing):
            return "part", [self._add_part(thing, place), part]
        if kind is tuple:
            return name, self._items(thing, place)
        if kind in (set, frozenset):
            # Sorted, so that the ranks' copies are equal.
            return name, sorted((self._hashed(item, place) for item in thing), key=repr)
        if kind in _MAPPINGS.values():
            return name, self._pairs(thing, place)
        if kind is collections.defaultdict and thing.default_factory in _FACTORIES.values():
            return name, [thing.default_factory.__name__, self._pairs(thing, place)]
        if kind is collections.deque:
            return name, [self._items(thing, place), thing.maxlen]
        if kind in _NAMESPACES.values():
            return name, self.encode(vars(thing), place)
        return _tagged_scalar(thing) or self._of_users_class(thing, place)

    def _of_users_class(self, thing: Any, place: Place) -> tuple[str, Any]:
        name = type(thing).__qualname__
        self.classes[name] = type(thing)
        if isinstance(thing, enum.Enum):
            return "enum", [name, self.encode(thing.value, place)]
        if _is_named_tuple(thing):
            return "namedtuple", [name, self._items(thing, place)]
        if not is_record(thing):
            self._refuse(place, f"is a {type(thing).__module__}.{name}, which cannot be stored")
        return "dataclass", [name, self._fields(fields_of(thing), place)]

    def _add_part(self, thing: object, place: Place) -> str:
        key = ".".join(map(str, (*self._prefix, *place)))
        while key in self.parts:  # as with the keys 1 and "1"
            key += "~"
        self.parts[key] = Part(thing, place)
        return key

    def _refuse(self, place: Place, complaint: str) -> None:
        where = "".join(f"[{step!r}]" for step in (*self._prefix, *place))
        raise UsageError(f"{where or 'it'} {complaint}")


def _tagged_scalar(thing: Any) -> tuple[str, Any] | None:
    kind = type(thing)
    if kind is int:
        return "int", hex(thing)
    if kind is complex:
        return "complex", [thing.real, thing.imag]
    if kind is bytearray:
        return "bytearray", bytes(thing)
    if kind is range:
        return "range", [hex(thing.start), hex(thing.stop), hex(thing.step)]
    if kind in _PATHS.values():
        return kind.__name__, os.fspath(thing)
    if isinstance(thing, np.generic) and thing.dtype.kind in "biufcSUMm":
        return "numpy", [thing.dtype.str, thing.tobytes()]
    if (torch := sys.modules.get("torch")) and kind in (torch.dtype, torch.device, torch.Size):
        return f"torch.{kind.__name__}", list(thing) if kind is torch.Size else str(thing)
    return None


class Decoder:
    """`part` makes an object from its key, kind and place. `note` hears of what has changed."""

    def __init__(
        self,
        classes: dict[str, Any],
        part: Callable[[str, str, Place], object],
        note: Callable[[str], None],
    ) -> None:
        self._classes, self._part, self._note = classes, part, note

    def decode(self, value: Any, place: Place = ()) -> Any:
        if type(value) is list:
            return [self.decode(item, (*place, number)) for number, item in enumerate(value)]
        if type(value) is not dict:
            return value
        if len(value) == 1 and (tag := next(iter(value))).startswith(_TAG):
            return self._tagged(tag.removeprefix(_TAG), value[tag], place)
        return self._pairs(([key, value[key]] for key in value.get(_ORDER, value)), place)

    def _pairs(self, pairs: Iterable[Any], place: Place) -> dict[Any, Any]:
        keyed = ((self.decode(key), item) for key, item in pairs)
        decoded = ((key, self.decode(item, (*place, key))) for key, item in keyed)
        return {key: item for key, item in decoded if item is not OMITTED}

    def _tagged(self, tag: str, content: Any, place: Place) -> Any:
        if tag == "part":
            return self._part(content[0], content[1], place)
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](self.decode(content, place))
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](self._pairs(content, place))
        if tag == "defaultdict":
            return collections.defaultdict(_FACTORIES[content[0]], self._pairs(content[1], place))
        if tag == "deque":
            return collections.deque(self.decode(content[0], place), content[1])
        if tag in _NAMESPACES:
            return _NAMESPACES[tag](**self.decode(content, place))
        if tag in ("enum", "namedtuple", "dataclass"):
            return self._of_users_class(tag, content[0], self.decode(content[1], place))
        return _scalar_from(tag, content)

    def _of_users_class(self, tag: str, name: str, content: Any) -> Any:
        kind = self._classes.get(name)
        if kind is None:
            self._note(f"the state has no {name} to go by, so one came back without its class")
            if tag == "enum":
                return content
            return tuple(content) if tag == "namedtuple" else types.SimpleNamespace(**content)
        if tag == "enum":
            return kind(content)
        if tag == "namedtuple":
            return kind(*content)
        record = object.__new__(kind)
        for field in dataclasses.fields(kind):
            if field.name in content:
                object.__setattr__(record, field.name, content.pop(field.name))
            elif field.default_factory is not dataclasses.MISSING:
                object.__setattr__(record, field.name, field.default_factory())
            elif field.default is dataclasses.MISSING and field.init:
                raise IncompatibleError(f"the saved {name} has no field {field.name!r}")
        if content:
            self._note(f"{name} no longer has the fields {sorted(content)}")
        return record


def _scalar_from(tag: str, content: Any) -> object:
    match tag:
        case "int":
            return int(content, 16)
        case "complex":
            return complex(*content)
        case "bytearray":
            return bytearray(memoryview(content))
        case "range":
            return range(*(int(number, 16) for number in content))
        case "numpy":
            dtype = np.dtype(content[0])
            return np.frombuffer(content[1], dtype)[0] if dtype.itemsize else dtype.type()
        case "torch.dtype" | "torch.device" | "torch.Size":
            from ._torch import tensors

            return tensors.scalar_from(tag, content)
    if tag in _PATHS:
        return _PATHS[tag](content)
    raise IncompatibleError(f"unknown kind of value {tag!r}; use a newer release")
