"""PyTorch's default generators, and the settings that the bits of a step depend on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ... import _core
from ..._errors import UsageError
from ..._state import registry
from ..generators import Generators, twister_words
from . import devices

# In the CPU generator's state, after the seed and three counters, each in 64 bits.
_WORDS_OFFSET = 24


class TorchGenerator:
    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def state(self) -> bytes:
        return self.generator.get_state().numpy().tobytes()

    def check_state(self, state: bytes) -> None:
        TorchGenerator(torch.Generator(self.generator.device)).set_state(state)

    def set_state(self, state: bytes) -> None:
        self.generator.set_state(torch.frombuffer(bytearray(memoryview(state)), dtype=torch.uint8))

    def reseed(self, seed: int) -> None:
        """On the CPU, `manual_seed` keeps 32 bits, so all the words are set."""
        self.generator.manual_seed(seed)
        if self.generator.device.type == "cpu":
            state, words = self.generator.get_state(), twister_words(seed)
            state.numpy()[_WORDS_OFFSET:].view(np.uint64)[: words.size] = words
            self.generator.set_state(state)


def _own_gpus(entry: _core.Entry) -> list[int]:
    if held := [
        driver.device.index for driver in entry.device_drivers() if driver.device.type == "cuda"
    ]:
        return held
    in_use = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return [devices.gpu_in_use()] if in_use else []


def _declare_gpu_generators(entry: _core.Entry) -> None:
    """Named by their order on this rank, so that they follow it to other devices."""
    for number, index in enumerate(_own_gpus(entry)):
        # Without a context nothing is captured, and the question would create one.
        with torch.cuda.device(index if devices.has_context(index) else -1):
            is_capturing = torch.cuda.is_current_stream_capturing()
        if is_capturing:
            raise UsageError("a graph is being captured, so the generator is not what it seems")
        entry[f"torch_device.{number}"].generator(
            TorchGenerator(torch.cuda.default_generators[index])
        )


def _told_or(otherwise: str, get: Callable[[], object]) -> object:
    try:
        return get()
    except RuntimeError:
        return otherwise


def _precision(get: Callable[[], object]) -> object:
    """PyTorch refuses to tell one that was set through both of its interfaces."""
    return _told_or("by operation", get)


def _conditions(entry: _core.Entry) -> dict[str, Any]:
    """With the names and forms of the C++ front end."""
    precisions = ["highest", "high", "medium"]
    conditions = {
        "torch": _version(),
        "threads": torch.get_num_threads(),
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "matmul_precision": _precision(
            lambda: precisions.index(torch.get_float32_matmul_precision())
        ),
    }
    gpus = _own_gpus(entry)
    return conditions | _conditions_of_cuda(entry, gpus[0]) if gpus else conditions


def _conditions_of_cuda(entry: _core.Entry, index: int) -> dict[str, Any]:
    cuda: Any = torch.backends.cuda
    cudnn: Any = torch.backends.cudnn
    if cudnn.benchmark:
        entry.note_inexact("cuDNN's benchmark mode picks its algorithms anew in each job")
    kernels = ("flash", "mem_efficient", "math", "cudnn")
    return {
        "gpu": torch.cuda.get_device_name(index),
        "cuda": torch._C._cuda_getCompiledVersion(),
        # It raises if the cuDNN at hand is not the one that PyTorch was built for.
        "cudnn": _told_or("unknown", lambda: (cudnn.enabled and cudnn.version()) or 0),
        "cudnn_deterministic": cudnn.deterministic,
        "cudnn_tf32": _precision(lambda: cudnn.allow_tf32),
        "attention_kernels": [getattr(cuda, f"{kernel}_sdp_enabled")() for kernel in kernels],
    }


def _version() -> str:
    return str(torch.__version__).partition("+")[0]


def register() -> None:
    registry.register(torch.Generator, Generators(TorchGenerator))
    _core.register_generator("torch_cpu", TorchGenerator(torch.default_generator))
    _core.register_front_end(_declare_gpu_generators, torch.cuda.manual_seed_all, _conditions)
    _core.register_library("torch", _version())
