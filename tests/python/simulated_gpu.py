"""Plays `torch.cuda` for host tensors. A stream runs only as far as something waits for it."""

import collections
import contextlib
import threading
from typing import ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import relight
from relight._adapters.torch import devices

aten = torch.ops.aten


class Stream:
    def __init__(self, gpu):
        self.gpu, self.queue, self.done = gpu, collections.deque(), 0

    def add(self, work):
        with self.gpu.lock:
            self.queue.append(work)

    def record_event(self):
        with self.gpu.lock:
            return Event(self, self.done + len(self.queue))

    def wait_event(self, event):
        self.add(event.synchronize)

    def wait_stream(self, other):
        self.wait_event(other.record_event())


class Event:
    def __init__(self, stream, position):
        self.stream, self.position = stream, position

    def synchronize(self):
        stream = self.stream
        with stream.gpu.lock:
            while stream.done < self.position:
                stream.queue.popleft()()
                stream.done += 1

    def query(self):
        if not self.stream.gpu.is_stalled:
            self.synchronize()
        return self.stream.done >= self.position


class Queueing(TorchDispatchMode):
    """Refuses what would make the host wait, or would run on no stream."""

    def __init__(self, stream):
        super().__init__()
        self.stream = stream

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        gpu, kwargs = self.stream.gpu, kwargs or {}
        if operator not in (aten.copy_.default, aten.mul.out, aten.sum.IntList_out):
            assert operator.is_view or any(w in operator.name() for w in ("empty", "set_"))
            result = operator(*args, **kwargs)
            if "empty" in operator.name() and result.nbytes > gpu.largest_allocation:
                raise torch.OutOfMemoryError("out of memory")
            return result
        if operator is aten.copy_.default:
            if gpu.is_broken:
                raise RuntimeError("the device has fallen off the bus")
            on_host = [not one.untyped_storage().resizable() for one in args[:2]]
            if any(on_host):
                assert args[2:] == (True,) and gpu.is_pinned(args[on_host.index(True)])
            if on_host[0]:
                self.stream.add(lambda: gpu.count_download(args[0].nbytes))
        self.stream.add(torch.inference_mode()(lambda: operator(*args, **kwargs)))
        return kwargs.get("out", args[0])


class SimulatedGpu:
    pinned: ClassVar = {}
    """By address. A process's staging area outlives a test."""

    def __init__(self):
        self.lock, self.users = threading.RLock(), Stream(self)
        self.is_stalled = self.is_capturing = self.is_broken = False
        self.free_bytes = self.largest_allocation = 8 << 30
        self.downloaded = 0

    def install(self, set_attribute=setattr):
        """From then on all tensors count as its own."""
        device = relight._core.Device(devices.Driver(torch.device("cpu"), self))
        set_attribute(devices, "is_driven", lambda tensor: True)
        set_attribute(devices, "core_device", lambda _: device)
        return self

    def synchronize(self):
        self.users.record_event().synchronize()

    def count_download(self, size):
        self.downloaded += size

    def is_pinned(self, tensor):
        at = tensor.data_ptr()
        return any(0 <= at - start <= size - tensor.nbytes for start, size in self.pinned.items())

    def Stream(self, device, priority):
        return Stream(self)

    def stream(self, stream):
        return Queueing(stream)

    def device(self, device):
        return contextlib.nullcontext()

    def current_stream(self):
        return self.users

    def is_current_stream_capturing(self):
        return self.is_capturing

    def get_device_name(self, device):
        return "simulated"

    def mem_get_info(self, device):
        return self.free_bytes, 16 << 30

    def cudart(self):
        return self

    def cudaHostRegister(self, address, size, flags):
        self.pinned[address] = size
        return 0

    def cudaHostUnregister(self, address):
        del self.pinned[address]
