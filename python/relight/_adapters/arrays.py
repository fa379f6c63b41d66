"""NumPy arrays as entries."""

import zlib
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._core import Entry
from .._errors import IncompatibleError, UsageError
from .._state import registry
from .._state.walk import Walk

Array = npt.NDArray[Any]


class Arrays(registry.ArrayAdapter):
    def kind_of(self, thing: Array) -> str:
        return "array"

    def declare(self, thing: Array, entry: Entry, walk: Walk) -> None:
        entry.tensor(self.view_of(thing, entry, walk))

    def is_data(self, thing: Array) -> bool:
        return thing.dtype.kind in "biufc" and thing.dtype.char not in "gG"

    def checksum(self, thing: Array) -> int:
        return zlib.crc32(thing.tobytes(), zlib.crc32(f"{thing.dtype}{thing.shape}".encode()))

    def view_of(self, thing: Array, entry: Entry, walk: Walk) -> "_core.View":
        array = thing
        if array.dtype.hasobject or not array.itemsize:
            raise UsageError(f"arrays of type {array.dtype} cannot be stored")
        if entry.loading and not array.flags.writeable:
            raise UsageError("the array is read-only")
        if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
            array = thing.astype(thing.dtype.newbyteorder("="), order="C")
            entry.on_loaded(lambda: np.copyto(thing, array))
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return array.ctypes.data, array.dtype.name, array.shape, strides, array, None, None

    def fits(self, thing: Array, dtype: str, shape: list[int]) -> bool:
        return thing.dtype.name == dtype and list(thing.shape) == shape and thing.flags.writeable

    def allocate(self, dtype: str, shape: list[int], kind: str | None, like: Any = None) -> Array:
        try:
            return np.empty(shape, dtype)
        except TypeError:
            raise IncompatibleError(f"NumPy has no type {dtype}; import torch first") from None

    def memory_of(self, thing: Array) -> tuple[object, int]:
        owner = thing
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        return owner, thing.ctypes.data


def register() -> None:
    registry.arrays["array"] = adapter = Arrays()
    for kind in (np.ndarray, np.memmap):
        # Other subclasses hold more than their elements, such as a mask.
        registry.register(kind, adapter, with_subclasses=False)
