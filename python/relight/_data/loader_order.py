"""How the ranks share the order of a PyTorch loader, and how other ranks can go on with it."""

import copy
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils import data

_LIBRARIES = ("torch.", "torchdata.", "accelerate.")


def is_from_library(sampler: object) -> bool:
    """Then we know how it iterates: it draws from global generators only for its first index."""
    method = getattr(type(sampler), "__iter__", None)
    return getattr(method, "__module__", "").startswith(_LIBRARIES)


def _is_shard(batches: object) -> bool:
    return type(batches).__name__ == "BatchSamplerShard"  # Accelerate's


def samplers_of(base: Any) -> list[Any]:
    """From the one that the loader asks to the innermost."""
    chain = [base._index_sampler]
    while isinstance(last := chain[-1], data.BatchSampler) and is_from_library(last):
        chain.append(last.batch_sampler if hasattr(last, "batch_sampler") else last.sampler)
    return chain


@dataclasses.dataclass
class Layout:
    shares: int
    """So many ranks take a part of each global batch."""
    global_batch: int
    """As if each batch had one sample, if the loader does not say."""
    order: str | None
    """Names the epoch's global order if each step takes the next samples of it."""


def layout_of(base: Any, world_size: int) -> Layout:
    if base is None or isinstance(base.dataset, data.IterableDataset):
        return Layout(world_size, (getattr(base, "batch_size", None) or 1) * world_size, None)
    *batchers, sampler = samplers_of(base)
    size = getattr(batchers[-1], "batch_size", None) if batchers else None
    name = type(sampler).__name__
    if size is None or len(batchers) > 1 + _is_shard(batchers[0]):
        return Layout(world_size, (size or 1) * world_size, None)
    if _is_distributed(sampler):
        order = name if sampler.shuffle else "SequentialSampler"
        return Layout(sampler.num_replicas, size * sampler.num_replicas, order)
    if isinstance(sampler, data.RandomSampler) and not hasattr(sampler, "initial_seed"):
        name += " on the global generator" if sampler.generator is None else ""
    if _is_shard(shard := batchers[0]):
        shares = shard.num_processes
        return Layout(shares, size * (1 if shard.split_batches else shares), name)
    return Layout(world_size, size * world_size, name if world_size == 1 else None)


def _is_distributed(sampler: object) -> bool:
    return isinstance(sampler, data.DistributedSampler) and is_from_library(sampler)


@dataclasses.dataclass
class _Rest:
    """So many of a sampler's indices, after some that are skipped. The first fills it up."""

    sampler: Any
    skipped: int
    count: int

    def __iter__(self) -> Iterator[Any]:
        indices = iter(self.sampler)
        first = list(itertools.islice(indices, 1))
        return itertools.islice(
            itertools.chain(first, indices, first), self.skipped, self.skipped + self.count
        )

    def __len__(self) -> int:
        return self.count


def batches_after(base: Any, offset: int) -> Any:
    """The indices of this rank's batches, without the first `offset` of the global order."""
    if offset == 0:
        return base._index_sampler
    *batchers, sampler = samplers_of(base)
    rest: Any = _Rest(sampler, offset, max(len(sampler) - offset, 0))
    if _is_distributed(sampler):
        ranks, size = sampler.num_replicas, min(len(sampler.dataset), sampler.total_size)
        whole, extra = divmod(offset, ranks)
        rest = _Rest(sampler, whole + (sampler.rank < extra), max(-((offset - size) // ranks), 0))
    for batcher in map(copy.copy, reversed(batchers)):
        setattr(batcher, "batch_sampler" if _is_shard(batcher) else "sampler", rest)
        rest = batcher
    return rest
