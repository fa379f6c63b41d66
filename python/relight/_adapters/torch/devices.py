"""Drives the core's copies between a GPU and the host, with PyTorch's own calls."""

import contextlib
import functools
from typing import Any

import torch

from ... import _core
from ..._errors import UsageError

# A type of the same width stands in for the real one, for which there may be no kernel.
_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def is_driven(tensor: torch.Tensor) -> bool:
    """Tensors on other devices pass through a whole copy on the host."""
    return tensor.is_cuda


@functools.cache
def core_device(device: torch.device) -> _core.Device:
    return _core.Device(CudaDriver(device))


class Driver:
    """Called from the core's threads too. Each copy is done when it returns."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def download(self, *box: Any) -> None:
        with self.on_own_stream(), torch.inference_mode():
            own, packed = self._tensors(*box)
            packed.copy_(own)

    def upload(self, *box: Any) -> None:
        with self.on_own_stream(), torch.inference_mode():
            own, packed = self._tensors(*box)
            # PyTorch will not write to an expanded view.
            first = tuple(slice(None) if stride else slice(1) for stride in own.stride())
            own[first].copy_(packed[first])

    def on_own_stream(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def _tensors(
        self,
        owner: torch.Tensor,
        address: int,
        width: int,
        shape: list[int],
        strides: list[int],
        host: memoryview,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Tensors of our own, so that the user's keep their versions."""
        storage, dtype = owner.untyped_storage(), _BY_WIDTH[width]
        own = torch.empty(0, dtype=dtype, device=self.device)
        own.set_(storage, (address - storage.data_ptr()) // width, shape, strides)
        return own, torch.frombuffer(host, dtype=dtype).view(shape)


class CudaDriver(Driver):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        # From the pool that users seldom draw on, so that none of theirs is the same stream.
        self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]

    def model(self) -> str:
        return torch.cuda.get_device_name(self.device)

    def wait_for_user(self) -> None:
        with torch.cuda.device(self.device):
            if torch.cuda.is_current_stream_capturing():
                raise UsageError(f"a graph is being captured on {self.device}")
            self._stream.wait_stream(torch.cuda.current_stream())

    def allocate_pinned(self, size: int) -> torch.Tensor:
        with self.on_own_stream():
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    @contextlib.contextmanager
    def on_own_stream(self) -> Any:
        # A new thread would else create a context on device 0.
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield
