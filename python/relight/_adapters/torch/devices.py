"""Queues the core's work on a GPU, with PyTorch's own calls. See src/state/device.hpp."""

import contextlib
import functools
import mmap
import os
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ... import _core
from ..._errors import IoError, UsageError

# A type of the same width stands in for the real one, for which there may be no kernel.
_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_FOR_EVERY_CONTEXT = 1

Box = tuple[torch.UntypedStorage, int, int, list[int], list[int]]
"""The storage that it lies in, its address, the width of an element, shape and strides."""


def is_driven(tensor: torch.Tensor) -> bool:
    """Tensors on other devices pass through a whole copy on the host."""
    return tensor.is_cuda


@functools.cache
def driver_of(device: torch.device) -> "Driver":
    return Driver(device, torch.cuda)


@functools.cache
def core_device(device: torch.device) -> _core.Device:
    return _core.Device(driver_of(device))


def has_context(index: int) -> bool:
    return bool(torch._C._cuda_hasPrimaryContext(index))  # type: ignore[attr-defined,unused-ignore]


def gpu_in_use() -> int:
    """The current one is GPU 0 in a program that names its own and never calls `set_device`."""
    candidates: list[int] = [torch.cuda.current_device(), *range(torch.cuda.device_count())]
    return next(filter(has_context, candidates), candidates[0])


class Driver:
    """Called from the core's threads too. Only the first `sum_rows` waits for the device."""

    def __init__(self, device: torch.device, cuda: Any) -> None:
        self.device, self._cuda = device, cuda
        self._keys: torch.Tensor | None = None
        with self._current():
            # From the pool that users seldom draw on. One that shared it would only be slowed.
            self.stream = cuda.Stream(device, priority=-1)

    def model(self) -> str:
        return str(self._cuda.get_device_name(self.device))

    def room(self) -> tuple[int, int]:
        with self._current():
            return self._cuda.mem_get_info(self.device)  # type: ignore[no-any-return]

    def follow_users_stream(self) -> None:
        with self._current():
            if self._cuda.is_current_stream_capturing():
                raise UsageError(f"a graph is being captured on {self.device}")
            self.stream.wait_stream(self._cuda.current_stream())

    def mark(self) -> Any:
        with self._current():
            return self.stream.record_event()

    def is_reached(self, mark: Any) -> bool:
        with self._current():
            return bool(mark.query())

    def hold_users_stream(self, mark: Any) -> None:
        with self._current():
            self._cuda.current_stream().wait_event(mark)

    def allocate(self, size: int) -> torch.Tensor:
        # The allocator keeps each stream's memory apart, so this takes none of the training's.
        with self._on_own_stream():
            return torch.empty(size, dtype=torch.uint8, device=self.device)

    def allocate_pinned(self, size: int) -> torch.Tensor:
        """PyTorch's own pinned memory is rounded up to a power of two, and never given back."""
        with self._current():
            # Shared, since a fork would copy all private pages that are pinned.
            pages = mmap.mmap(-1, size, mmap.MAP_SHARED)
            pinned = torch.frombuffer(pages, dtype=torch.uint8)
            address = pinned.data_ptr()
            if code := int(self._cuda.cudart().cudaHostRegister(address, size, _FOR_EVERY_CONTEXT)):
                # A kernel takes the thread's last error, which would else fail the user's next.
                with contextlib.suppress(RuntimeError):
                    torch.ones(1, device=self.device)
                raise RuntimeError(f"{size} bytes cannot be pinned: CUDA error {code}")
        unpin: Any = weakref.finalize(pinned, self._unpin, address, pages, os.getpid())
        # At the exit, a save may still be copying there.
        unpin.atexit = False
        return pinned

    def download(self, box: Box, host: memoryview) -> None:
        with self._on_own_stream():
            own = self._alias(box)
            if not own.is_contiguous():
                own = self._empty_like(own).copy_(own)
            _like(own, host).copy_(own, non_blocking=True)

    def upload(self, box: Box, host: memoryview) -> None:
        with self._on_own_stream():
            own = self._alias(box)
            packed = _like(own, host)
            if not own.is_contiguous():
                packed = self._empty_like(own).copy_(packed, non_blocking=True)
                # PyTorch will not write to an expanded view.
                first = tuple(slice(None) if stride else slice(1) for stride in own.stride())
                own, packed = own[first], packed[first]
            own.copy_(packed, non_blocking=True)

    def pack(self, sources_and_targets: list[tuple[Box, Box]]) -> None:
        with self._on_own_stream():
            for source, target in sources_and_targets:
                self._alias(target).copy_(self._alias(source))

    def sum_rows(self, box: Box, host: memoryview) -> None:
        with self._on_own_stream():
            if self._keys is None:
                keys = torch.frombuffer(bytearray(_core.digest_keys()), dtype=torch.int64)
                self._keys = keys.to(self.device)
            words = self._alias(box)
            products = torch.mul(words, self._keys, out=self._keys.new_empty(words.shape))
            sums = torch.sum(products, 1, out=self._keys.new_empty(len(words)))
            _like(sums, host).copy_(sums, non_blocking=True)

    def _alias(self, box: Box) -> torch.Tensor:
        """A tensor of our own, so that the user's keeps its version."""
        storage, address, width, shape, strides = box
        own = torch.empty(0, dtype=_BY_WIDTH[width], device=self.device)
        return own.set_(storage, (address - storage.data_ptr()) // width, shape, strides)

    def _empty_like(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=self.device)

    def _unpin(self, address: int, pages: mmap.mmap, process: int) -> None:
        """`pages` stay mapped until this has run."""
        if os.getpid() == process:
            with self._current():
                self._cuda.cudart().cudaHostUnregister(address)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """A new thread would else create a context on device 0."""
        try:
            with self._cuda.device(self.device):
                yield
        except (RuntimeError, OSError) as error:
            # Without its traceback, which would keep the memory of a device that is full.
            raise IoError(f"{self.device} failed: {error}") from None

    @contextlib.contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        with self._current(), self._cuda.stream(self.stream), torch.inference_mode():
            yield


def _like(tensor: torch.Tensor, host: memoryview) -> torch.Tensor:
    return torch.frombuffer(host, dtype=tensor.dtype).view(tensor.shape)
