"""A tensor that stays in its file until it is indexed."""

import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from .._errors import IncompatibleError

Framework = Literal["numpy", "torch"]
Fill = Callable[[int, list[int], list[int]], None]
"""Reads the box at an offset and of an extent to an address."""


class LazyTensor:
    """`tensor[...]` reads all of it, and any other index the box around what it picks.

    NumPy has no bfloat16, so it gets such a tensor as float32, which holds every value exactly.
    """

    def __init__(
        self, name: str, dtype: str, shape: list[int], framework: Framework, fill: Fill
    ) -> None:
        self.name = name
        """Its name in the file."""
        self.shape = tuple(shape)
        """That of the whole tensor, however it was sharded."""
        self.dtype = dtype
        """PyTorch's name for the type in the file, such as "bfloat16"."""
        self._framework, self._fill = framework, fill

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} has no dimensions")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __getitem__(self, index: Any) -> Any:
        offset, extent, within = _box_around(index, self.shape)
        read = self._read_torch if self._framework == "torch" else self._read_numpy
        return read(offset, extent)[within]

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError(f"{self.name} is in a file, and so has to be copied")
        return np.asarray(self._read_numpy([0] * self.ndim, list(self.shape)), dtype)

    def _read_numpy(self, offset: list[int], extent: list[int]) -> Any:
        is_widened = self.dtype == "bfloat16"
        if self.dtype.startswith(("float8", "float4", "complex32", "bcomplex")):
            raise IncompatibleError(
                f'{self.name} is {self.dtype}, which NumPy lacks; open with framework="torch"'
            )
        array = np.empty(extent, np.uint16 if is_widened else self.dtype)
        self._fill(array.ctypes.data, offset, extent)
        if not is_widened:
            return array
        return np.left_shift(array, 16, dtype=np.uint32, out=np.empty(extent, np.uint32)).view("f4")

    def _read_torch(self, offset: list[int], extent: list[int]) -> Any:
        import torch

        if not isinstance(dtype := vars(torch).get(self.dtype), torch.dtype):
            raise IncompatibleError(f"{self.name} is {self.dtype}, which this PyTorch lacks")
        tensor = torch.empty(extent, dtype=dtype, device="cpu")
        self._fill(tensor.data_ptr(), offset, extent)
        return tensor


def _is_basic(item: Any) -> bool:
    is_number = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return is_number or item is None or item is Ellipsis or isinstance(item, slice)


def _box_around(index: Any, shape: tuple[int, ...]) -> tuple[list[int], list[int], Any]:
    """Its offset and extent, and the index within it. Lists and masks take the whole tensor."""
    items = index if isinstance(index, tuple) else (index,)
    offset, extent = [0] * len(shape), list(shape)
    if not all(map(_is_basic, items)):
        return offset, extent, index
    np.broadcast_to(False, shape)[index]  # raises NumPy's own errors
    indexed = sum(item is not None and item is not Ellipsis for item in items)
    axis = 0
    within: list[Any] = []
    for item in items:
        if item is None or item is Ellipsis:
            axis += len(shape) - indexed if item is Ellipsis else 0
            within.append(item)
            continue
        picked = range(shape[axis])[item if isinstance(item, slice) else operator.index(item)]
        if isinstance(picked, int):
            offset[axis], extent[axis] = picked, 1
            within.append(0)
        else:
            ends = (picked[0], picked[-1]) if picked else (0, 0)
            offset[axis], extent[axis] = min(ends), abs(ends[1] - ends[0]) + bool(picked)
            within.append(slice(None, None, picked.step))
        axis += 1
    return offset, extent, tuple(within)
