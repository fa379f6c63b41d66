"""Samples and the states of streams as bytes, fast enough for a buffer of millions of tokens.

The bytes are a pickle that can call only `make`, so a load imports and runs nothing on a file's
word. docs/format.md lists what `make` makes.
"""

import collections
import dataclasses
import enum
import functools
import io
import pickle
import random
import sys
from typing import Any

import numpy as np
import torch

from .._adapters.generators import Generators
from .._errors import IncompatibleError
from .._state.registry import adapter_for
from .._state.scalars import FACTORIES, scalar_from, tagged_scalar

_MAPPINGS = {kind.__name__: kind for kind in (collections.OrderedDict, collections.Counter)}
_PROTOCOL = 5


class UnstorableError(Exception):
    """Its text is the name of the type, or says what else is wrong."""


def _array_from(dtype: str, shape: tuple[int, ...], content: bytearray) -> Any:
    return np.frombuffer(content, dtype).reshape(shape)


def _class_named(module: str, name: str) -> Any:
    """Only what the program has imported. `vars` keeps a lazy module from importing more."""
    step = lambda scope, part: getattr(scope, "__dict__", {}).get(part)  # noqa: E731
    return functools.reduce(step, name.split("."), sys.modules.get(module))


def _record_from(module: str, name: str, content: Any) -> Any:
    kind = _class_named(module, name)
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        return kind(content)
    if isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind, content)
    if not isinstance(kind, type) or not dataclasses.is_dataclass(kind):
        raise IncompatibleError(f"a loader's state has a {module}.{name}, which the program lacks")
    record: Any = object.__new__(kind)
    vars(record).update(content)
    return record


def _generator_from(kind: str, bits: str, state: Any) -> Any:
    made: Any
    if kind in ("random", "torch"):
        made = random.Random() if kind == "random" else torch.Generator()
    else:
        bit_generators = {one.__name__: one for one in np.random.BitGenerator.__subclasses__()}
        made = bit_generators[bits](0)
        if kind != "bits":
            made = np.random.Generator(made) if kind == "numpy" else np.random.RandomState(made)
    adapter = adapter_for(made)
    assert isinstance(adapter, Generators)
    adapter.wrap(made).set_state(state)
    return made


def make(tag: str, *content: Any) -> Any:
    match tag:
        case "tensor":
            return torch.from_numpy(_array_from(*content))
        case "array":
            return _array_from(*content)
        case "view":
            return content[0].view(scalar_from("torch.dtype", content[1]))
        case "deque":
            return collections.deque(*content)
        case "defaultdict":
            return collections.defaultdict(FACTORIES[content[0]], content[1])
        case "OrderedDict" | "Counter":
            return _MAPPINGS[tag](content[0])
        case "record":
            return _record_from(*content)
        case "generator":
            return _generator_from(*content)
    return scalar_from(tag, content[0])


def _parts_of_array(array: Any) -> tuple[Any, ...]:
    return array.dtype.str, array.shape, bytearray(array.tobytes())


def _numbers_as_parts(thing: Any) -> tuple[Any, ...] | None:
    kind = type(thing)
    if kind in (np.ndarray, np.memmap) and thing.dtype.kind in "biufcSUMm" and thing.itemsize:
        return "array", *_parts_of_array(thing)
    if kind is not torch.Tensor or not thing.is_cpu or thing.requires_grad:
        return None
    if thing.layout is not torch.strided or thing.is_quantized or thing.is_nested:
        return None
    try:
        return "tensor", *_parts_of_array(thing.numpy(force=True))
    except TypeError:  # NumPy lacks the type
        integers = {1: torch.int8, 2: torch.int16, 4: torch.int32}[thing.itemsize]
        return "view", thing.view(integers), str(thing.dtype)


def _generator_as_parts(thing: Any, adapter: Generators) -> tuple[Any, ...] | None:
    state = adapter.wrap(thing).state()
    if isinstance(thing, random.Random):
        return "generator", "random", "", state
    if isinstance(thing, torch.Generator):
        return ("generator", "torch", "", state) if thing.device.type == "cpu" else None
    if isinstance(thing, np.random.RandomState):
        return "generator", "legacy", thing.get_state(legacy=False)["bit_generator"], state
    if isinstance(thing, np.random.Generator):
        return "generator", "numpy", type(thing.bit_generator).__name__, state
    return "generator", "bits", type(thing).__name__, state


def _as_parts(thing: Any) -> tuple[Any, ...] | None:
    kind = type(thing)
    if parts := _numbers_as_parts(thing) or tagged_scalar(thing):
        return parts
    if kind is collections.deque:
        return "deque", list(thing), thing.maxlen
    if kind is collections.defaultdict and thing.default_factory in FACTORIES.values():
        return "defaultdict", thing.default_factory.__name__, dict(thing)
    if kind in _MAPPINGS.values():
        return kind.__name__, dict(thing)
    if isinstance(adapter := adapter_for(thing), Generators):
        return _generator_as_parts(thing, adapter)
    if _class_named(kind.__module__, kind.__qualname__) is not kind:
        return None
    record = "record", kind.__module__, kind.__qualname__
    if isinstance(thing, enum.Enum):
        return *record, thing.value
    if isinstance(thing, tuple) and hasattr(thing, "_fields"):
        return *record, tuple(thing)
    has_fields = dataclasses.is_dataclass(kind) and hasattr(thing, "__dict__")
    return (*record, vars(thing)) if has_fields and not isinstance(thing, dict) else None


class _Bounded(io.BytesIO):
    most = float("inf")

    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > self.most:
            raise UnstorableError("too much")
        return super().write(content)


class _Packer(pickle.Pickler):
    most = float("inf")

    def reducer_override(self, thing: Any) -> Any:
        if thing is make:
            return NotImplemented
        if isinstance(thing, np.ndarray | torch.Tensor) and thing.nbytes > self.most:
            raise UnstorableError("too much")
        if parts := _as_parts(thing):
            return make, parts
        raise UnstorableError(f"a {type(thing).__qualname__}")


class _Unpacker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name != "make":
            raise IncompatibleError(f"a loader's state asks for {module}.{name}, which is no data")
        return make


def pack(thing: object, most_bytes: float = float("inf")) -> bytes:
    """Equal data gives equal bytes, but for the order within sets."""
    packed = _Bounded()
    packer = _Packer(packed, _PROTOCOL)
    packed.most = packer.most = most_bytes
    packer.fast = True  # else the bytes would tell which equal objects are the same one
    try:
        packer.dump(thing)
    except (ValueError, RecursionError) as error:
        raise UnstorableError("data that contains itself") from error
    return packed.getvalue()


def unpack(packed: Any) -> Any:
    """Any bytes after the end are ignored."""
    return _Unpacker(io.BytesIO(packed)).load()


class _Sender(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        parts = _numbers_as_parts(thing)
        return (make, parts) if parts else NotImplemented


def for_parent(thing: object) -> bytes:
    """An ordinary pickle. PyTorch would give each small tensor a shared memory of its own."""
    sent = io.BytesIO()
    _Sender(sent, _PROTOCOL).dump(thing)
    return sent.getvalue()
