"""Fetches batches with PyTorch's loader, so that they do not depend on who fetches them."""

import contextlib
import functools
import os
import random
import signal
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data

from .. import _core
from .._adapters import register_frameworks
from .._adapters.generators import Generators
from .._adapters.torch.process import TorchGenerator
from .._errors import UsageError
from .._state.registry import adapter_for
from .inspection import attributes_in
from .streams import StreamBatches

_PASSED_ON = {
    "pin_memory",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
}


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _generators_in(held: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, thing in attributes_in(held):
        is_global = thing is torch.default_generator or thing is np.random.mtrand._rand
        if isinstance(adapter := adapter_for(thing), Generators) and not is_global:
            yield path, (thing, adapter, adapter.checksum(thing))


class _Batches(data.Dataset[Any]):
    """A dataset whose keys are whole requests."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collate = dataset, collate
        self._generators: dict[str, tuple[Any, Generators, int]] | None = None

    def __getitem__(self, request: Any) -> tuple[Any, dict[str, int]]:
        """The batch, and by their paths the ids of the dataset's generators that have moved."""
        seed, epoch, wanted = request
        if self._generators is None:
            register_frameworks()
            self._generators = dict(
                _generators_in({"dataset": self.dataset, "collate_fn": self.collate})
            )
        with _leaving_no_trace():
            if isinstance(wanted, StreamBatches):
                batches = {n: self._batch(seed, epoch, part) for n, part in wanted.batches.items()}
                batch = StreamBatches(wanted.samples, batches)
            else:
                batch = self._batch(seed, epoch, wanted)
        held = self._generators.items()
        return batch, {
            path: id(one) for path, (one, adapter, first) in held if adapter.checksum(one) != first
        }

    def _batch(self, seed: int, epoch: int, indices: list[int]) -> Any:
        samples = []
        for index in indices:
            own = _core.sample_seed(seed, epoch, index)
            random.seed(own)
            # With the same words, NumPy would draw the very numbers that `random` does.
            np.random.seed([own & 0xFFFFFFFF, own >> 32, 1])
            TorchGenerator(torch.default_generator).reseed(own)
            samples.append(self.dataset[index])
        return self.collate(samples) if samples else None


def _as_it_is(batch: object) -> object:
    return batch


def _start_worker(parent: int, users: Callable[[int], None] | None, worker: int) -> None:
    """A scheduler signals every process of a job, and a worker's death would stop the last save."""
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    _core.obey_sigterm_only_from(parent)
    info: Any = data.get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)  # it is frozen
    if users:
        users(worker)


class Prefetcher:
    def __init__(
        self,
        dataset: Any,
        collate: Callable[[list[Any]], Any] | None,
        workers: int,
        options: dict[str, Any],
    ) -> None:
        if isinstance(dataset, data.IterableDataset) or not hasattr(dataset, "__len__"):
            raise UsageError(
                "the dataset needs __len__ and __getitem__; track others by state_dict"
            )
        if unknown := set(options) - _PASSED_ON:
            raise UsageError(f"relight.DataLoader takes no {', '.join(sorted(unknown))}")
        start = functools.partial(_start_worker, os.getpid(), options.get("worker_init_fn"))
        options = options | {"worker_init_fn": start}
        self.used_generators: dict[str, int] = {}
        self._source = dataset, collate or data.default_collate
        self._make: Any = functools.partial(
            data.DataLoader,
            batch_size=None,
            collate_fn=_as_it_is,
            num_workers=workers,
            **options,
        )
        self._batches: Iterator[Any] = iter(())

    def restart(self, requests: Iterator[Any], seed: int) -> None:
        """New workers see the dataset as it is now. Their seeds follow from `seed`."""
        self.stop()
        # Without a generator of its own, it would draw from the global one.
        with torch.device("cpu"):
            generator = torch.Generator().manual_seed(seed)
            loader = self._make(_Batches(*self._source), sampler=requests, generator=generator)
            self._batches = iter(loader)

    def stop(self) -> None:
        self._batches = iter(())

    def take(self) -> Any:
        batch, used = next(self._batches)
        self.used_generators |= used
        return batch
