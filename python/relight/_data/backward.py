"""Gradients over streams, added up by the core in a fixed order."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import _core
from .._adapters.torch import dtensors
from .._errors import UsageError


def _numbers(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class _GradientSum:
    """Of the parameters that are summed as `dtype`, on the host."""

    def __init__(
        self,
        streams: _core.Streams,
        kept: dict[Any, Any],
        parameters: list[torch.Tensor],
        dtype: torch.dtype,
    ) -> None:
        is_wide = dtype is torch.float64
        self.parameters = [p for p in parameters if (_numbers(p).dtype is torch.float64) == is_wide]
        self.sizes = [_numbers(parameter).numel() for parameter in self.parameters]
        self.dtype = dtype
        # Kept from step to step, for its memory.
        size, self.sum = kept.get(dtype, (None, None))
        if size != sum(self.sizes):
            self.sum = (_core.DoubleSum if is_wide else _core.FloatSum)(streams, sum(self.sizes))
            kept[dtype] = (sum(self.sizes), self.sum)
        self.sum.clear()

    def add(self, stream: int) -> None:
        """Takes the gradients away from the parameters."""
        parts = []
        for parameter in self.parameters:
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            on_host = _numbers(gradient.detach().to_dense()).to("cpu", self.dtype)
            parts.append(on_host.contiguous().view(-1).numpy(force=True))
            parameter.grad = None
        self.sum.add(stream, parts)

    def finish(self, divisor: int) -> None:
        total = torch.empty(sum(self.sizes), dtype=self.dtype, device="cpu")
        self.sum.total_into(total.numpy())
        for parameter, part in zip(
            self.parameters, total.split_with_sizes(self.sizes), strict=True
        ):
            numbers = (
                torch.view_as_complex(part.view(-1, 2).clone()) if parameter.is_complex() else part
            )
            parameter.grad = numbers.view(parameter.shape).div(divisor).to(parameter)


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()


def _share_buffers(
    streams: _core.Streams, buffers: list[torch.Tensor], changed: dict[int, bytes]
) -> None:
    """Rank 0 runs stream 0. Only what that has changed travels."""
    numbers = streams.from_rank_0(np.array(list(changed), np.int64).tobytes())
    content = bytearray(streams.from_rank_0(b"".join(changed.values())))
    for buffer in (buffers[number] for number in np.frombuffer(numbers, np.int64)):
        own = torch.frombuffer(content[: buffer.nbytes], dtype=buffer.dtype)
        buffer.detach().copy_(own.view(buffer.shape))
        del content[: buffer.nbytes]


def backward(
    streams: _core.Streams,
    kept_sums: dict[Any, Any],
    for_each: Callable[[Callable[[int, Any], None]], None],
    model: torch.nn.Module,
    step: Any,
    summed_loss: Callable[[Any], torch.Tensor],
) -> float:
    parameters: list[torch.Tensor] = [p for p in model.parameters() if p.requires_grad]
    is_ddp = isinstance(model, torch.nn.parallel.DistributedDataParallel)
    if is_ddp or any(map(dtensors.is_dtensor, parameters)):
        raise UsageError(
            "streams add up the gradients themselves: pass a model without DDP or FSDP"
        )
    model.zero_grad(set_to_none=True)
    sums = [
        _GradientSum(streams, kept_sums, parameters, dtype)
        for dtype in (torch.float32, torch.float64)
    ]
    # The loss, then whether each parameter has a gradient.
    totals = np.empty(1 + len(parameters))
    tally = _core.DoubleSum(streams, totals.size)
    before = [buffer.detach().clone() for buffer in model.buffers()]
    changed: dict[int, bytes] = {}

    def work(stream: int, batch: object) -> None:
        loss = summed_loss(batch)
        loss.backward()  # type: ignore[no-untyped-call]
        counts = [loss.item(), *(parameter.grad is not None for parameter in parameters)]
        tally.add(stream, [np.array(counts, np.float64)])
        for gradients in sums:
            gradients.add(stream)
        for number, (buffer, old) in enumerate(zip(model.buffers(), before, strict=True)):
            if stream == 0 and not buffer.equal(old):
                changed[number] = _bytes_of(buffer)
            buffer.detach().copy_(old)

    for_each(work)
    for gradients in sums:
        gradients.finish(step.samples)
    tally.total_into(totals)
    for parameter, count in zip(parameters, totals[1:], strict=True):
        if count == 0:
            parameter.grad = None
    _share_buffers(streams, list(model.buffers()), changed)
    return float(totals[0] / step.samples)
