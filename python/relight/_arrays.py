"""NumPy arrays as entries."""

from typing import Any

import numpy as np
import numpy.typing as npt

from . import _core
from ._core import Entry
from ._errors import IncompatibleError, UsageError

Array = npt.NDArray[Any]


def is_array(thing: object) -> bool:
    # Other subclasses hold more than their elements, such as a mask.
    return type(thing) in (np.ndarray, np.memmap)


def allocate(dtype: str, shape: list[int]) -> Array:
    try:
        return np.empty(shape, dtype)
    except TypeError:
        raise IncompatibleError(f"NumPy has no type {dtype}; import torch first") from None


def fits(array: Array, dtype: str, shape: list[int]) -> bool:
    return array.dtype.name == dtype and list(array.shape) == shape and array.flags.writeable


def view_of(array: Array, entry: Entry) -> "_core.View":
    if array.dtype.hasobject or not array.itemsize:
        raise UsageError(f"arrays of type {array.dtype} cannot be stored")
    if entry.loading and not array.flags.writeable:
        raise UsageError("the array is read-only")
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        live, array = array, array.astype(array.dtype.newbyteorder("="), order="C")
        entry.on_loaded(lambda: np.copyto(live, array))
    strides = [stride // array.itemsize for stride in array.strides]
    return array.ctypes.data, array.dtype.name, array.shape, strides, array, None, None
