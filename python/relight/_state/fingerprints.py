"""Tells whether an attribute has changed between two times, and whether it could be stored."""

import contextlib
import dataclasses
import types
import weakref
from collections.abc import Callable, Collection
from typing import Any

from .._errors import UsageError
from .encoder import Encoder, Part
from .registry import ArrayAdapter

SCALARS = {type(None), bool, int, float, str}
_MOST_ITEMS = 100_000
"""A longer container is data that the program has read, and too slow to encode at each save."""


@dataclasses.dataclass
class Fingerprint:
    content: Any
    """Equal if nothing has changed."""
    identity: Callable[[], object]
    is_storable: bool = True
    generators: int = 0


def fingerprint(value: Any, is_saved_elsewhere: Callable[[Any], bool]) -> Any:
    """A scalar stands for itself."""
    if type(value) in SCALARS:
        return value
    identity: Callable[[], object] = lambda: value  # noqa: E731
    with contextlib.suppress(TypeError):
        identity = weakref.ref(value)
    encoder = Encoder()
    try:
        if isinstance(value, list | tuple | dict | set) and len(value) > _MOST_ITEMS:
            raise UsageError("it is too long")
        tree = repr(encoder.encode(value))
    except UsageError:
        return Fingerprint(_outline(value), identity, is_storable=False)

    def is_own(part: Part) -> bool:
        is_array = isinstance(part.adapter, ArrayAdapter)
        return part.adapter.is_data(part.live) and not (is_array and is_saved_elsewhere(part.live))

    own = [part for part in encoder.parts.values() if is_own(part)]
    return Fingerprint(
        (tree, [part.adapter.checksum(part.live) for part in own]),
        identity,
        is_storable=len(own) == len(encoder.parts),
        generators=sum(not isinstance(part.adapter, ArrayAdapter) for part in own),
    )


def _outline(value: Any) -> object:
    """Of what cannot be encoded. An object that each pass makes anew has the same each time."""
    if isinstance(value, types.FunctionType | types.MethodType):
        return getattr(value, "__code__", None)
    if isinstance(value, types.BuiltinFunctionType | type):
        return value.__qualname__
    if isinstance(value, list | tuple | dict | set):
        items: Collection[Any] = value.values() if isinstance(value, dict) else value
        return hash(tuple(item if type(item) in SCALARS else type(item) for item in items))
    return type(value)


def is_same(now: Any, before: Any) -> bool:
    if isinstance(now, Fingerprint):
        return isinstance(before, Fingerprint) and now.content == before.content
    return now is before or repr(now) == repr(before)
