"""The random tensors that each rank holds, and what a contender must do with them."""

import os
import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
RANKS = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
LOCAL_RANK = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", 0))

Specs = list[dict[str, Any]]
State = dict[str, torch.Tensor]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(tensor.numel()).view(torch.uint8)


def random_state(specs: Specs, like_dtensor: bool, device: str) -> State:
    """This rank's pieces. DTensor cuts as torch.chunk does, leaving the last ranks short."""
    state = {}
    for index, spec in enumerate(specs):
        shape, split = list(spec["shape"]), spec["split"]
        if split is not None:
            size = shape[split]
            span = size + -size % RANKS if like_dtensor else size
            shape[split] = min(span * (RANK + 1) // RANKS, size) - min(span * RANK // RANKS, size)
        tensor = state[spec["name"]] = torch.empty(shape, dtype=getattr(torch, spec["dtype"]))
        generator = np.random.default_rng([index, 0 if split is None else RANK])
        limit = 2 if tensor.dtype == torch.bool else 256
        bytes_of(tensor).numpy()[:] = generator.integers(limit, size=tensor.nbytes, dtype=np.uint8)
    return {name: tensor.to(device) for name, tensor in state.items()}


def checksums(state: State) -> list[int]:
    return [zlib.crc32(bytes_of(tensor).cpu().numpy().data) for tensor in state.values()]


def offset_of(spec: dict[str, Any]) -> list[int]:
    """Where this rank's piece begins, unless it is cut like a DTensor."""
    return [
        size * RANK // RANKS if axis == spec["split"] else 0
        for axis, size in enumerate(spec["shape"])
    ]


def as_dtensors(state: State, specs: Specs, mesh: DeviceMesh) -> dict[str, Any]:
    sharded = dict(state)
    for spec in specs:
        if spec["split"] is not None:
            whole = torch.empty(spec["shape"], device="meta")
            piece, cut = state[spec["name"]], [Shard(spec["split"])]
            sharded[spec["name"]] = DTensor.from_local(
                piece, mesh, cut, shape=whole.shape, stride=whole.stride()
            )
    return sharded


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


class Contender(ABC):
    """One that saves in the background also has `start_save`, which returns once the tensors may
    change. One that copies them behind the next step has `start_overlapped` and `fence` too.
    """

    state: State

    @abstractmethod
    def save(self) -> None:
        """Returns once this rank's files are synced."""

    @abstractmethod
    def load(self) -> None:
        """Into the tensors of `state`."""

    def close(self) -> None:  # noqa: B027
        """Few have anything to release."""
