"""Fetches batches with PyTorch's loader, so that they do not depend on who fetches them."""

import functools
import os
import signal
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import data

from .. import _core
from .._adapters import register_frameworks
from .._errors import UsageError
from .._state import usage
from .inspection import attributes_in
from .randomness import leaving_no_trace, own_generators, reseed_global, states_of
from .streams import StreamBatches

_PASSED_ON = {
    "pin_memory",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
}


class _Batches(data.Dataset[Any]):
    """A dataset whose keys are whole requests."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collate = dataset, collate
        self._held: dict[str, Any] = {}
        self._generators: dict[str, Any] = {}

    def __getitem__(self, request: Any) -> tuple[Any, dict[str, int]]:
        """The batch, and by their paths the ids of the dataset's generators that have moved."""
        seed, epoch, wanted = request
        if not self._held:
            register_frameworks()
            self._held = dict(attributes_in({"dataset": self.dataset, "collate_fn": self.collate}))
            self._generators = own_generators(self._held.items())
        before = states_of(self._generators)
        with leaving_no_trace():
            if isinstance(wanted, StreamBatches):
                batches = {n: self._batch(seed, epoch, part) for n, part in wanted.batches.items()}
                batch = StreamBatches(wanted.samples, batches)
            else:
                batch = self._batch(seed, epoch, wanted)
        after = states_of(self._generators).items()
        return batch, {path: id(self._held[path]) for path, one in after if one != before[path]}

    def _batch(self, seed: int, epoch: int, indices: list[int]) -> Any:
        samples = []
        for index in indices:
            reseed_global(_core.sample_seed(seed, epoch, index))
            samples.append(self.dataset[index])
        return self.collate(samples) if samples else None


def _as_it_is(batch: object) -> object:
    return batch


def outlive_job_signals(parent: int) -> None:
    """A scheduler signals every process of a job, and a worker's death would stop the last save."""
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    _core.obey_sigterm_only_from(parent)


def _start_worker(parent: int, users: Callable[[int], None] | None, worker: int) -> None:
    outlive_job_signals(parent)
    info: Any = data.get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)  # it is frozen
    if users:
        users(worker)


class Workers:
    """Processes that answer requests in turns, or the caller itself if there are none."""

    def __init__(self, count: int, options: dict[str, Any]) -> None:
        if unknown := set(options) - _PASSED_ON:
            raise UsageError(f"relight.DataLoader takes no {', '.join(sorted(unknown))}")
        start = functools.partial(_start_worker, os.getpid(), options.get("worker_init_fn"))
        self._options = options | {"worker_init_fn": start, "num_workers": count}

    def answer(self, server: Any, requests: Iterator[Any], seed: int) -> Iterator[Any]:
        """Starts them with copies of `server`, which shows its `dataset` to `worker_init_fn`."""
        # Without a generator of its own, the loader would draw from the global one.
        with torch.device("cpu"):
            generator = torch.Generator().manual_seed(seed)
            options: dict[str, Any] = {"batch_size": None, "collate_fn": _as_it_is, **self._options}
            answers = iter(
                data.DataLoader(server, sampler=requests, generator=generator, **options)
            )
        usage.own_iterators.add(answers)
        return answers


def _check_indexed(dataset: Any) -> None:
    if isinstance(dataset, data.IterableDataset) or not hasattr(dataset, "__len__"):
        raise UsageError(
            "the dataset needs __len__ and __getitem__. For one that can only be iterated, pass "
            "lanes=, or give PyTorch's loader to relight.resumable"
        )


def joined(sources: Any) -> tuple[Any, list[int]]:
    """A mixture's sources as one dataset, and their sizes."""
    if not isinstance(sources, list | tuple) or not sources:
        raise UsageError("with weights, the dataset is a list of datasets")
    for source in sources:
        _check_indexed(source)
    return data.ConcatDataset(sources), list(map(len, sources))


class Prefetcher:
    def __init__(
        self,
        dataset: Any,
        collate: Callable[[list[Any]], Any] | None,
        workers: int,
        options: dict[str, Any],
    ) -> None:
        _check_indexed(dataset)
        self.used_generators: dict[str, int] = {}
        self._source = dataset, collate or data.default_collate
        self._workers = Workers(workers, options)
        self._batches: Iterator[Any] = iter(())

    def restart(self, requests: Iterator[Any], seed: int) -> None:
        """New workers see the dataset as it is now. Their seeds follow from `seed`."""
        self.stop()
        self._batches = self._workers.answer(_Batches(*self._source), requests, seed)

    def stop(self) -> None:
        self._batches = iter(())

    def take(self) -> Any:
        batch, used = next(self._batches)
        self.used_generators |= used
        return batch
