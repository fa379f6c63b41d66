"""Tells PyTorch's own classes, whose private attributes and habits are known, from a user's."""

import functools
from collections.abc import Iterator
from typing import Any


def is_torchs(thing: Any) -> bool:
    kind: Any = type(thing)
    return _has_only_torch_bases(kind)


@functools.lru_cache(maxsize=1024)
def _has_only_torch_bases(kind: type) -> bool:
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    return packages <= {"torch", "builtins", "abc", "typing"}


def with_subclasses(kind: type) -> Iterator[Any]:
    """Those that the program has defined or imported so far."""
    yield kind
    for subclass in type.__subclasses__(kind):
        yield from with_subclasses(subclass)
