"""Looks into a dataset, through the datasets and transforms that it wraps."""

import itertools
import types
from collections.abc import Iterator
from typing import Any

_MOST_ITEMS = 16
"""Of a list. A longer one holds samples."""
_MOST_ATTRIBUTES = 256


def attributes_in(held: dict[str, Any], depth: int = 4) -> Iterator[tuple[str, Any]]:
    """The things and all that they hold, each with its path."""
    for path, thing in held.items():
        yield path, thing
        if depth == 0 or isinstance(thing, type | types.ModuleType):
            continue
        if type(thing) in (list, tuple):
            items: Any = enumerate(thing if len(thing) <= _MOST_ITEMS else ())
        else:
            items = itertools.islice(getattr(thing, "__dict__", {}).items(), _MOST_ATTRIBUTES)
        yield from attributes_in({f"{path}.{name}": item for name, item in items}, depth - 1)
