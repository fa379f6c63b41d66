"""A value of the file as nested data again.

Nothing is imported or run on a file's word. A load makes only the built-in containers, the types
that have an adapter, and dataclasses, named tuples and enums that the program has defined.
"""

import collections
import contextlib
import dataclasses
import enum
import types
from collections.abc import Callable, Iterable
from typing import Any

from .._errors import IncompatibleError
from . import registry
from .encoder import STATE, Encoder, Place, other_attributes_of
from .scalars import (
    FACTORIES,
    MAPPINGS,
    NAMESPACES,
    ORDER,
    SEQUENCES,
    TAG,
    are_scalars,
    scalar_from,
    tag_of,
)

OMITTED = object()
"""In place of a dict's item that a load leaves out."""


@dataclasses.dataclass
class Later:
    """Loaded data that can be made only once its tensors are filled."""

    make: Callable[[], Any]


def settled(loaded: Any) -> Any:
    return loaded.make() if isinstance(loaded, Later) else loaded


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _class_beside(owner: type, name: str) -> type | None:
    """The latest class of that name in the packages that `owner` comes from."""
    packages = {_package_of(base) for base in owner.__mro__} - {"builtins"}
    found, seen, waiting = None, set(), collections.deque([object])
    while waiting:
        for kind in type.__subclasses__(waiting.popleft()):
            if id(kind) not in seen:
                seen.add(id(kind))
                waiting.append(kind)
                if kind.__qualname__ == name and _package_of(kind) in packages:
                    found = kind
    return found


def _has_tag(kind: type, tag: str) -> bool:
    if tag == "dataclass":
        return dataclasses.is_dataclass(kind)
    return issubclass(kind, enum.Enum if tag == "enum" else tuple)


class Decoder:
    """Goes by what the encoder of the `live` data has met.

    `part` gives an object for its key, kind and place. `note` hears of what has changed. The state
    of an `owner` is for that to judge, so it may hold classes of which none is live.
    """

    def __init__(
        self,
        live: Encoder,
        part: Callable[[str, str, Place], object],
        note: Callable[[str], None],
        owner: type | None,
        whole_file: bool,
    ) -> None:
        self.converted: set[Place] = set()
        """The places of the file's objects that have an adapter."""
        self._live, self._part, self._note, self._owner = live, part, note, owner
        self._parts: dict[str, object] = {}
        self._is_filled, self._whole_file = False, whole_file

    def decode(self, value: Any, place: Place) -> Any:
        """The result is `Later` if it needs an adapter."""
        loaded = self._decode(value, place)
        if not self.converted:
            return loaded
        self._is_filled, self._note = True, lambda _: None
        return Later(lambda: self._decode(value, place))

    def _decode(self, value: Any, place: Place = ()) -> Any:
        if type(value) is list and are_scalars(value):
            return value.copy()
        if type(value) is list:
            return [self._decode(item, (*place, number)) for number, item in enumerate(value)]
        if type(value) is not dict:
            return value
        if (tag := tag_of(value)) is not None:
            return self._tagged(tag, value[TAG + tag], place)
        return self._pairs(([key, value[key]] for key in value.get(ORDER, value)), place)

    def _pairs(self, pairs: Iterable[Any], place: Place) -> dict[Any, Any]:
        keyed = ((self._decode(key, (*place, "a key")), item) for key, item in pairs)
        decoded = ((key, self._decode(item, (*place, key))) for key, item in keyed)
        return {key: item for key, item in decoded if item is not OMITTED}

    def _tagged(self, tag: str, content: Any, place: Place) -> Any:
        if tag == "part":
            if not self._is_filled:
                self._parts[content[0]] = self._part(content[0], content[1], place)
            return self._parts[content[0]]
        if tag == "adapted":
            return self._convert(content[0], self._decode(content[1], (*place, STATE)), place)
        if tag in SEQUENCES:
            return SEQUENCES[tag](self._decode(content, place))
        if tag in ("state_dict", "OrderedDict"):
            return self._ordered(tag, content, place)
        if tag in MAPPINGS:
            return MAPPINGS[tag](self._pairs(content, place))
        if tag == "defaultdict":
            return collections.defaultdict(FACTORIES[content[0]], self._pairs(content[1], place))
        if tag == "deque":
            return collections.deque(self._decode(content[0], place), content[1])
        if tag in NAMESPACES:
            return NAMESPACES[tag](**self._decode(content, place))
        if tag in ("enum", "namedtuple", "dataclass"):
            contents = [self._decode(one, place) for one in content[1:]]
            return self._of_users_class(tag, content[0], contents, place)
        return scalar_from(tag, content)

    def _ordered(self, tag: str, content: Any, place: Place) -> Any:
        """Without its `_metadata`, a module would take its state for that of its first version."""
        metadata: Any
        if tag == "state_dict":
            content, metadata = content[0], collections.OrderedDict(self._decode(content[1]))
        else:
            metadata = getattr(self._live.containers.get(place), "_metadata", None)
        ordered: Any = collections.OrderedDict(self._pairs(content, place))
        if metadata is not None:
            ordered._metadata = metadata
        return ordered

    def _convert(self, name: str, state: Any, place: Place) -> Any:
        part = self._live.converted.get(place)
        live, conversion = (part.live, part.adapter) if part else (None, None)
        if not isinstance(conversion, registry.Conversion) or conversion.name != name:
            live, conversion = None, registry.conversions.get(name)
        if conversion is None:
            self._note(f"no adapter is registered for {name}, so one came back as its state")
            return state
        self.converted.add(place)
        if not self._is_filled:
            return object()
        if self._whole_file:
            # One that loads in place fails on None, and its state is what the reader wants.
            with contextlib.suppress(TypeError, AttributeError):
                return state if (made := conversion.from_state(None, state)) is None else made
            return state
        made = conversion.from_state(live, state)
        if made is None and live is None:
            raise IncompatibleError(
                f"there is no {name} to load into, and its from_state made none"
            )
        return live if made is None else made

    def _class_named(self, name: str, tag: str) -> Any:
        classes = self._live.classes
        if name not in classes and self._owner:
            found = _class_beside(self._owner, name)
            classes[name] = found if found and _has_tag(found, tag) else None
        return classes.get(name)

    def _of_users_class(self, tag: str, name: str, contents: list[Any], place: Place) -> Any:
        content, others = contents[0], contents[1] if contents[1:] else {}
        if (kind := self._class_named(name, tag)) is None:
            self._note(f"the state has no {name} to go by, so one came back without its class")
            if tag == "enum":
                return content
            return (
                tuple(content) if tag == "namedtuple" else types.SimpleNamespace(**content | others)
            )
        if tag == "enum":
            return kind(content)
        return kind(*content) if tag == "namedtuple" else self._record(kind, content, others, place)

    def _record(
        self, kind: Any, content: dict[str, Any], others: dict[str, Any], place: Place
    ) -> Any:
        record = object.__new__(kind)
        for field in dataclasses.fields(kind):
            if field.name in content or field.name in others:
                source = content if field.name in content else others
                object.__setattr__(record, field.name, source.pop(field.name))
            elif field.default_factory is not dataclasses.MISSING:
                object.__setattr__(record, field.name, field.default_factory())
            elif field.default is dataclasses.MISSING and field.init:
                raise IncompatibleError(
                    f"the saved {kind.__qualname__} has no field {field.name!r}"
                )
        if content:
            self._note(f"{kind.__qualname__} no longer has the fields {sorted(content)}")
        if type(live := self._live.containers.get(place)) is kind:
            others = other_attributes_of(live) | others
        getattr(record, "__dict__", {}).update(others)
        return record
