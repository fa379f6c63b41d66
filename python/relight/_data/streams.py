"""The same bits on any number of ranks. docs/streams.md has the guarantee and its limits."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .. import _core
from .._errors import UsageError
from .._launch.world import Comm, communicator
from .._run.run import Run
from .._state import registry


class StreamBatches(NamedTuple):
    """This rank's part of one step. A tuple only so that PyTorch's loader pins its tensors."""

    samples: int
    """In the global batch."""
    batches: dict[int, Any]
    """By the number of the stream."""


class Streams:
    """Cuts each step into a fixed number of logical streams. Track it, and give it to the loader.

    Within a stream, each tracked generator depends only on the seed, the step and the stream. All
    but `split` is collective, and a stream must not communicate.
    """

    def __init__(self, count: int, *, seed: int = 0, comm: Comm = None) -> None:
        self._core = _core.Streams(communicator(comm), {"count": count, "seed": seed})
        self._gradient_sums: dict[Any, Any] = {}

    def split(self, global_batch: Sequence[Any]) -> StreamBatches:
        slices = self._core.own_slices(len(global_batch))
        batches = {stream: global_batch[first:end] for stream, first, end in slices}
        return StreamBatches(len(global_batch), batches)

    def backward(
        self, run: Run, model: Any, step: StreamBatches, summed_loss: Callable[[Any], Any]
    ) -> float:
        """Sets the model's gradients to the mean over the global batch, and returns the mean loss.

        It takes the place of the backward pass and of DDP. `summed_loss` gets one stream's batch.
        """
        from .backward import backward

        for_each = functools.partial(self._for_each, run, step)
        return backward(self._core, self._gradient_sums, for_each, model, step, summed_loss)

    def sum(
        self, run: Run, step: StreamBatches, numbers: Callable[[Any], npt.ArrayLike], size: int = 1
    ) -> npt.NDArray[np.float64]:
        """Adds up `size` numbers from each stream, such as metrics, in a fixed order."""
        tally, total = _core.DoubleSum(self._core, size), np.empty(size)

        def add(stream: int, batch: object) -> None:
            tally.add(stream, [np.array(numbers(batch), np.float64).reshape(size)])

        self._for_each(run, step, add)
        tally.total_into(total)
        return total

    def _for_each(self, run: Run, step: StreamBatches, work: Callable[[int, Any], None]) -> None:
        if not isinstance(step, StreamBatches):
            raise UsageError("the batch is not cut into streams: pass streams= to the loader")

        def run_stream(number: int) -> None:
            if number in step.batches:
                work(number, step.batches[number])

        state = run._open()[1]
        with state.generators_only():
            self._core.for_each(state.core, run.step, self._core.count, run_stream)


class _Adapter(registry.Adapter):
    def declare(self, thing: Streams, entry: _core.Entry, walk: object) -> None:
        entry.native(thing._core)


registry.register(Streams, _Adapter())
