"""Nested data as one of the core's values. docs/format.md lists the tags."""

import collections
import contextlib
import dataclasses
import enum
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from .._errors import UsageError
from .registry import Adapter, Conversion, adapter_for
from .scalars import FACTORIES, MAPPINGS, NAMESPACES, ORDER, TAG, tagged_scalar

Place = tuple[object, ...]
"""The keys, positions and attributes that lead to an object."""

TREE = "$tree"
"""The key of the value that says where a container's tensors go."""

STATE = "$state"
"""The step from an object to what its `to_state` gave."""

_DEEPEST = 32
_AS_THEY_ARE = {type(None), bool, float, str, bytes}


class Rule(enum.Enum):
    """What a load does with a live tensor, unless the saved run has shown what is right."""

    PLAIN = enum.auto()
    """Fills it, and refuses a file that it does not fit. Nothing else would check plain data."""
    OWN = enum.auto()
    """Fills it if it fits, as PyTorch does with buffers and optimizer state, or makes another."""
    GIVEN = enum.auto()
    """Makes another for a `load_state_dict`, since it may be an alias of a constant."""


class Part(NamedTuple):
    """What has entries of its own, such as a tensor. The value only says where it goes."""

    live: Any
    place: Place
    rule: Rule
    adapter: Adapter


def is_record(thing: object) -> bool:
    """Whether its attributes are its data."""
    return is_record_type(type(thing))


def is_record_type(kind: type) -> bool:
    return kind in NAMESPACES.values() or dataclasses.is_dataclass(kind)


def fields_of(record: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(record):
        return vars(record)  # type: ignore[no-any-return]
    names = [field.name for field in dataclasses.fields(record)]
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def other_attributes_of(record: Any) -> dict[str, Any]:
    """Those that are no fields, such as `__post_init__` sets."""
    fields = fields_of(record)
    return {
        name: item for name, item in getattr(record, "__dict__", {}).items() if name not in fields
    }


def parts_in(thing: object) -> list[Any]:
    encoder = Encoder()
    encoder.encode(thing)
    return [part.live for part in (*encoder.parts.values(), *encoder.converted.values())]


class Encoder:
    """Keeps what it has met, since a load goes by the live data too."""

    def __init__(self, rule: Rule = Rule.PLAIN, prefix: Place = ()) -> None:
        self.parts: dict[str, Part] = {}
        self.converted: dict[Place, Part] = {}
        self.classes: dict[str, Any] = {}
        self.containers: dict[Place, Any] = {}
        """The dicts and dataclasses."""
        self.sequences: set[Place] = set()
        self.rule = rule
        self._prefix = prefix
        self._open_records: tuple[int, ...] = ()

    def encode(self, thing: Any, place: Place = ()) -> Any:
        kind = type(thing)
        if kind in _AS_THEY_ARE or (kind is int and -(2**63) <= thing < 2**63):
            return thing
        if len(place) > _DEEPEST:
            self._refuse(place[:4], f"contains itself, or is nested over {_DEEPEST} deep")
        if kind is list:
            return self._items(thing, place)
        if kind in MAPPINGS.values() or kind is collections.defaultdict:
            self.containers[place] = thing
            if self.rule is Rule.GIVEN and (hasattr(thing, "_metadata") or "param_groups" in thing):
                with self._under(Rule.OWN):  # a module's or an optimizer's
                    return self.encode(thing, place)
        if kind is dict and all(type(key) is str and not key.startswith(TAG) for key in thing):
            return self._fields(thing, place)
        tag, content = self._tagged(thing, place)
        return {TAG + tag: content}

    def key_of(self, place: Place) -> str:
        return ".".join(map(str, (*self._prefix, *place)))

    @contextlib.contextmanager
    def _under(self, rule: Rule) -> Iterator[None]:
        before, self.rule = self.rule, rule
        try:
            yield
        finally:
            self.rule = before

    def _items(self, items: Collection[Any], place: Place) -> list[Any]:
        self.sequences.add(place)
        kinds = set(map(type, items))
        if kinds <= _AS_THEY_ARE or (
            kinds == {int} and -(2**63) <= min(items) <= max(items) < 2**63
        ):
            return list(items)
        return [self.encode(item, (*place, number)) for number, item in enumerate(items)]

    def _fields(self, fields: dict[str, Any], place: Place) -> dict[str, Any]:
        encoded = {name: self.encode(field, (*place, name)) for name, field in fields.items()}
        names = list(fields)
        return encoded if names == sorted(names) else encoded | {ORDER: names}

    def _pairs(self, mapping: dict[Any, Any], place: Place) -> list[Any]:
        return [
            [self._hashed(key, place), self.encode(item, (*place, key))]
            for key, item in mapping.items()
        ]

    def _hashed(self, key: object, place: Place) -> Any:
        parts_before, key_place = len(self.parts), (*place, "a key")
        encoded = self.encode(key, key_place)
        self.converted.pop(key_place, None)
        if len(self.parts) > parts_before:
            self._refuse(place, f"has a {type(key).__name__} as a key or a member")
        return encoded

    def _tagged(self, thing: Any, place: Place) -> tuple[str, Any]:
        kind = type(thing)
        name = kind.__name__
        adapter = adapter_for(thing)
        if isinstance(adapter, Conversion):
            return "adapted", [adapter.name, self._convert(thing, place, adapter)]
        if adapter:
            return "part", [self._add_part(thing, place, adapter), adapter.kind_of(thing)]
        if kind is tuple:
            return name, self._items(thing, place)
        if kind in (set, frozenset):
            # Sorted, so that the ranks' copies are equal.
            return name, sorted((self._hashed(item, place) for item in thing), key=repr)
        if kind is collections.OrderedDict and hasattr(thing, "_metadata"):
            return "state_dict", [
                self._pairs(thing, place),
                Encoder().encode(dict(thing._metadata)),
            ]
        if kind in MAPPINGS.values():
            return name, self._pairs(thing, place)
        if kind is collections.defaultdict and thing.default_factory in FACTORIES.values():
            return name, [thing.default_factory.__name__, self._pairs(thing, place)]
        if kind is collections.deque:
            return name, [self._items(thing, place), thing.maxlen]
        if kind in NAMESPACES.values():
            return name, self.encode(vars(thing), place)
        return tagged_scalar(thing) or self._of_users_class(thing, place)

    def _convert(self, thing: Any, place: Place, conversion: Conversion) -> Any:
        in_place = not conversion.is_tensor or self.rule is not Rule.GIVEN or thing.requires_grad
        state = conversion.to_state(thing)
        if in_place:
            self.converted[place] = Part(thing, place, self.rule, conversion)
        with self._under(Rule.OWN if in_place and conversion.fills_in_place else Rule.GIVEN):
            return self.encode(state, (*place, STATE))

    def _of_users_class(self, thing: Any, place: Place) -> tuple[str, Any]:
        name = type(thing).__qualname__
        self.classes[name] = type(thing)
        if isinstance(thing, enum.Enum):
            return "enum", [name, self.encode(thing.value, place)]
        if isinstance(thing, tuple) and hasattr(thing, "_fields"):
            return "namedtuple", [name, self._items(thing, place)]
        if not is_record(thing):
            self._refuse(
                place,
                f"is a {type(thing).__module__}.{name}, which cannot be stored without "
                "relight.register_adapter",
            )
        if id(thing) in self._open_records:
            self._refuse(place[:4], "contains itself")
        self.containers[place] = thing
        self._open_records += (id(thing),)
        content = [name, self._fields(fields_of(thing), place)]
        others = other_attributes_of(thing).items()
        if data := {key: item for key, item in others if self._is_data(item, (*place, key))}:
            with self._under(Rule.OWN if self.rule is Rule.PLAIN else self.rule):
                content.append(self._fields(data, place))
        self._open_records = self._open_records[:-1]
        return "dataclass", content

    def _is_data(self, attribute: object, place: Place) -> bool:
        """An attribute that is no field may be a logger, a model or a way back to its owner."""
        trial = Encoder()
        trial._open_records = self._open_records
        try:
            trial.encode(attribute, place)
        except UsageError:
            return False
        return all(part.adapter.is_data(part.live) for part in trial.parts.values())

    def _add_part(self, thing: object, place: Place, adapter: Adapter) -> str:
        key = self.key_of(place)
        while key in self.parts or key.endswith(TREE):  # as with the keys 1 and "1"
            key += "~"
        self.parts[key] = Part(thing, place, self.rule, adapter)
        return key

    def _refuse(self, place: Place, complaint: str) -> None:
        where = "".join(f"[{step!r}]" for step in (*self._prefix, *place))
        raise UsageError(f"{where or 'it'} {complaint}")
