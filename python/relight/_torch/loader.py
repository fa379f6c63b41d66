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
from .._errors import UsageError
from .._streams import StreamBatches
from .process import TorchGenerator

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


class _Batches(data.Dataset[Any]):
    """A dataset whose keys are whole requests."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collate = dataset, collate

    def __getitem__(self, request: Any) -> Any:
        seed, epoch, wanted = request
        with _leaving_no_trace():
            if not isinstance(wanted, StreamBatches):
                return self._batch(seed, epoch, wanted)
            batches = {n: self._batch(seed, epoch, part) for n, part in wanted.batches.items()}
            return StreamBatches(wanted.samples, batches)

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
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    _core.obey_sigterm_only_from(parent)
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
        self._make = functools.partial(
            data.DataLoader,
            _Batches(dataset, collate or data.default_collate),
            batch_size=None,
            collate_fn=_as_it_is,
            num_workers=workers,
            **options,
        )
        self._batches: Iterator[Any] = iter(())

    def restart(self, requests: Iterator[Any]) -> None:
        self._batches = iter(())  # ends the old workers first
        # Without a generator of its own, it would draw from the global one.
        with torch.device("cpu"):
            self._batches = iter(self._make(sampler=requests, generator=torch.Generator()))

    def take(self) -> Any:
        return next(self._batches)
