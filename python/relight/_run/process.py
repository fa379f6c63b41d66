"""What belongs to the process and not to a state: its generators and its log."""

import atexit
from collections.abc import Callable
from typing import Literal

from .. import _core
from .._adapters import register_frameworks
from .._launch.world import Comm, communicator


def seed_all(seed: int, *, comm: Comm = None) -> None:
    """Seeds `random`, NumPy's global generator and PyTorch's, differently on each rank.

    Build a replicated model before this, and resume after it.
    """
    register_frameworks()
    _core.seed_all(communicator(comm), seed)


def set_log_handler(handler: Callable[[Literal["info", "warning"], str], object] | None) -> None:
    """Sends the log's levels and lines to `handler`, from any thread, and not to stderr."""
    _core.set_log_handler(handler)


atexit.register(set_log_handler, None)
