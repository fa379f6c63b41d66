"""What belongs to the process and not to a state: its generators and its log."""

import atexit
import functools
import platform
import random
import sys
from collections.abc import Callable
from typing import Literal

import numpy as np

from . import _core
from ._generators import NumpyLegacy, PythonRandom
from ._world import Comm, communicator


def seed_all(seed: int, *, comm: Comm = None) -> None:
    """Seeds `random`, NumPy's global generator and PyTorch's, differently on each rank.

    Build a replicated model before this, and resume after it.
    """
    register_frameworks()
    _core.seed_all(communicator(comm), seed)


def set_log_handler(handler: Callable[[Literal["info", "warning"], str], object] | None) -> None:
    """Sends the log's levels and lines to `handler`, from any thread, and not to stderr."""
    _core.set_log_handler(handler)


def register_frameworks() -> None:
    """Relight never imports PyTorch for a program that has not."""
    if "torch" in sys.modules:
        _register_torch()


@functools.cache
def _register_torch() -> None:
    from ._torch import process

    process.register()


_core.register_generator("python_random", PythonRandom(random))
_core.register_generator("numpy_random", NumpyLegacy(np.random))
_core.register_library("python", platform.python_version())
_core.register_library("numpy", np.__version__)
atexit.register(set_log_handler, None)
