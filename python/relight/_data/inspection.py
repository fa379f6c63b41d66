"""Looks into a dataset, through the datasets and transforms that it wraps."""

import collections
import contextlib
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .._adapters.generators import Generators
from .._state.fingerprints import SCALARS
from .._state.registry import adapter_for

_MOST_ITEMS = 64
"""Of a list or a dict. A longer one holds samples."""
_MOST_ATTRIBUTES = 256
_MOST_FOUND = 10_000
_MACHINERY = ("logging", "threading", "multiprocessing", "relight", "accelerate.state")


def attributes_in(
    held: dict[str, Any], depth: int = 5, without: Iterable[object] = ()
) -> Iterator[tuple[str, Any]]:
    """The things and all that they hold, each with its shortest path."""
    seen = set(map(id, without))
    waiting = collections.deque((path, thing, depth) for path, thing in held.items())
    for _ in range(_MOST_FOUND):
        if not waiting:
            return
        path, thing, left = waiting.popleft()
        if type(thing) in SCALARS:
            yield path, thing
        elif id(thing) not in seen and not str(type(thing).__module__).startswith(_MACHINERY):
            seen.add(id(thing))
            yield path, thing
            waiting += ((f"{path}.{name}", one, left - 1) for name, one in _items(thing) if left)


def _items(thing: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(thing, type | types.ModuleType) or is_loader_iterator(thing):
        return ()
    if type(thing) in (list, tuple, dict):
        if len(thing) > _MOST_ITEMS:
            return ()
        return list(thing.items() if type(thing) is dict else enumerate(thing))
    if isinstance(thing, types.MethodType):
        return [("self", thing.__self__)]
    named = list(itertools.islice(getattr(thing, "__dict__", {}).items(), _MOST_ATTRIBUTES))
    methods = (getattr(type(thing), name, None) for name in ("__getitem__", "__iter__", "__call__"))
    for function in (thing, *methods):
        if isinstance(function, types.FunctionType):
            named += [(name, one) for name, one in _variables_of(function) if is_generator(one)]
    return named


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Those from outside it."""
    code = function.__code__
    yield from ((name, function.__globals__.get(name)) for name in code.co_names)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


def is_loader_iterator(thing: object) -> bool:
    return type(thing).__name__.endswith("DataLoaderIter")


def is_generator(thing: object) -> bool:
    return type(thing) not in SCALARS and isinstance(adapter_for(thing), Generators)


def outline_of(dataset: object) -> dict[str, object]:
    """Enough to tell later which of its attributes the program has set."""
    held = attributes_in({"dataset": dataset})
    return {path: repr(one) if type(one) in SCALARS else type(one) for path, one in held}


def first_difference(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    if before == after:
        return None
    return min(path for path in before | after if before.get(path, ...) != after.get(path, ...))


class Scalars:
    """The numbers and strings among some objects' attributes, quick enough for every batch."""

    def __init__(self, held: dict[str, Any]) -> None:
        self._owners = [
            (path + ".", vars(one))
            for path, one in attributes_in(held)
            if hasattr(one, "__dict__") and not isinstance(one, type | types.ModuleType)
        ]
        self._kinds: dict[type, bool] = {}
        self._last = self._take()

    def changed(self) -> str | None:
        """One that has changed since the last call. A file that was opened on demand is none."""
        before, self._last = self._last, self._take()
        return first_difference(before, self._last)

    def _take(self) -> dict[str, Any]:
        taken = {}
        for prefix, attributes in self._owners:
            for name, one in attributes.items():
                if type(one) in SCALARS:
                    if one is not None:
                        taken[prefix + name] = one
                    continue
                if type(one) not in self._kinds:
                    self._kinds[type(one)] = is_generator(one)
                if self._kinds[type(one)]:
                    taken[prefix + name] = id(one)
        return taken


def drops_its_buffer(stream: object) -> bool:
    """Hugging Face's `shuffle` keeps its buffer out of the dataset's `state_dict`."""
    found = attributes_in({"": stream}, depth=32)
    return any(type(one).__name__ == "BufferShuffledExamplesIterable" for _, one in found)
