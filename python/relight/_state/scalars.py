"""The tags of values that hold no others, and the names of the containers that have tags."""

import argparse
import collections
import os
import pathlib
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._errors import IncompatibleError

TAG = "py:"
ORDER = "py:order"
SEQUENCES = {kind.__name__: kind for kind in (tuple, set, frozenset)}
MAPPINGS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
NAMESPACES = {kind.__name__: kind for kind in (argparse.Namespace, types.SimpleNamespace)}
FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, dict, set)}
_PATHS = {
    kind.__name__: kind
    for kind in (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
}


def are_scalars(items: Iterable[object]) -> bool:
    """At the speed of C, which a long list of numbers needs."""
    return set(map(type, items)) <= {type(None), bool, int, float, str, bytes}


def tag_of(value: Any) -> str | None:
    """Of an encoded value."""
    if type(value) is dict and len(value) == 1 and (key := next(iter(value))).startswith(TAG):
        return key.removeprefix(TAG)  # type: ignore[no-any-return]
    return None


def tagged_scalar(thing: Any) -> tuple[str, Any] | None:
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


def scalar_from(tag: str, content: Any) -> object:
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
            return _torch_scalar_from(tag, content)
    if tag in _PATHS:
        return _PATHS[tag](content)
    raise IncompatibleError(f"unknown kind of value {tag!r}; use a newer release")


def _torch_scalar_from(tag: str, content: Any) -> object:
    import torch

    if tag != "torch.dtype":
        return torch.Size(content) if tag == "torch.Size" else torch.device(content)
    name = content.removeprefix("torch.")
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise IncompatibleError(f"this PyTorch has no type {name}")
    return dtype
