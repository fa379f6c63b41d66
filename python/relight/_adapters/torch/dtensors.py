"""Which boxes of a DTensor a rank holds.

PyTorch's own helper gives one offset, which is wrong for strided shards.
"""

import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..._core import Entry
from ..._errors import UsageError
from . import views

Runs = list[range]
"""Global indices along one dimension, in the order in which a rank holds them."""


def is_dtensor(thing: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(thing, module.DTensor)


def _length(runs: Runs) -> int:
    return sum(map(len, runs))


def _chunk(runs: Runs, parts: int, number: int) -> Runs:
    """As `torch.chunk` cuts, which leaves the last parts short or empty."""
    size = -(-_length(runs) // parts)
    first, chosen = size * number, []
    for run in runs:
        chosen.append(run[max(first, 0) : max(first + size, 0)])
        first -= len(run)
    return [run for run in chosen if run]


@functools.lru_cache(maxsize=1024)
def _own_runs(
    shape: Sequence[int], placements: Sequence[Any], mesh: Sequence[int], coordinate: Sequence[int]
) -> list[Runs]:
    runs = [[range(extent)] for extent in shape]
    for placement, parts, number in zip(placements, mesh, coordinate, strict=True):
        kind = type(placement).__name__
        if kind == "Shard":
            runs[placement.dim] = _chunk(runs[placement.dim], parts, number)
        elif kind == "_StridedShard":
            along, splits = runs[placement.dim], int(placement.split_factor)
            if _length(along) % (splits * parts):
                raise UsageError(f"{placement!r} is uneven, so its elements cannot be placed")
            pieces = (_chunk(_chunk(along, splits, n), parts, number) for n in range(splits))
            runs[placement.dim] = list(itertools.chain(*pieces))
        elif kind != "Replicate":
            raise UsageError(f"a DTensor that is {placement!r} cannot be stored; redistribute it")
    return runs


def _boxes(local: torch.Tensor, runs: list[Runs]) -> Iterator[tuple[list[int], torch.Tensor]]:
    if all(len(along) == 1 for along in runs):
        yield [along[0].start for along in runs], local
        return
    local = local.detach()
    placed = [
        zip(along, itertools.accumulate(map(len, along), initial=0), strict=False) for along in runs
    ]
    for box in itertools.product(*placed):
        part = local[tuple(slice(start, start + len(run)) for run, start in box)]
        yield [run.start for run, _ in box], part


def local_of(tensor: Any) -> torch.Tensor:
    local = tensor._local_tensor
    if hasattr(local, "wait"):  # the result of a collective that may be under way
        local = local.wait()
    if hasattr(local, "__tensor_flatten__") and not views.is_addressable(local):
        # Such as a weight that is cast only as it is gathered.
        inner = [getattr(local, name) for name in local.__tensor_flatten__()[0]]
        if [(one.shape, one.dtype) for one in inner] == [(local.shape, local.dtype)]:
            local = inner[0]
    return local  # type: ignore[no-any-return]


def layout_of(tensor: Any) -> str:
    mesh = tensor.device_mesh
    return f"{' x '.join(map(str, mesh.shape))} ({', '.join(map(str, tensor.placements))})"


def declare(tensor: Any, entry: Entry) -> None:
    boxes = []
    mesh = tensor.device_mesh
    if (coordinate := mesh.get_coordinate()) is not None:
        runs = _own_runs(tensor.shape, tuple(tensor.placements), mesh.shape, tuple(coordinate))
        local = local_of(tensor)
        expected = [_length(along) for along in runs]
        if list(local.shape) != expected and (local.numel() or 0 not in expected):
            raise UsageError(
                f"the local tensor is {list(local.shape)}, but its placements say {expected}"
            )
        parts = _boxes(local, runs) if local.numel() else ()
        boxes = [(offset, views.view_of(part, entry, tensor)) for offset, part in parts]
    entry.shards(views.DTYPE_NAMES[tensor.dtype], tensor.shape, list(boxes))
