"""What Python and PyTorch add to the core's handling of signals."""

import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

from .. import _core

_IMPATIENCE_SECONDS = 1
"""A second Ctrl-C within this time is taken for a launcher's echo of the first."""


class Interrupts:
    """While this lives, Ctrl-C is the core's to count, and raises no KeyboardInterrupt.

    If it is to stop the job, a second one does raise, so that a user need not wait for the save.
    """

    def __init__(self, stop: Sequence[int] | None, save: Sequence[int] | None) -> None:
        self.stops = signal.SIGINT in (stop or ())
        self.process, self.first = os.getpid(), 0.0
        if not self.stops and signal.SIGINT not in (save or ()):
            return
        _takers.add(self)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _on_interrupt)


_takers: weakref.WeakSet[Interrupts] = weakref.WeakSet()


def _on_interrupt(number: int, frame: Any) -> None:
    now, takers = time.monotonic(), [one for one in _takers if one.process == os.getpid()]
    for taker in takers:
        taker.first = taker.first or now
    if all(one.stops and now - one.first > _IMPATIENCE_SECONDS for one in takers):
        signal.default_int_handler(number, frame)


def _guard_data_worker(_: object) -> None:
    """PyTorch's workers set a handler that ends them on SIGTERM, which then fails the job's step.

    They do so before any code of the user's runs, so the core's is put back as that call returns.
    """
    target = getattr(multiprocessing.current_process(), "_target", None)
    if getattr(target, "__name__", None) != "_worker_loop" or sys.getprofile():
        return

    def on_event(frame: Any, event: str, function: Any) -> None:
        has_set = event == "c_return" and function.__name__ == "_set_worker_signal_handlers"
        if has_set or frame.f_code.co_name == "create_fetcher":
            sys.setprofile(None)
            _core.renew_signals_in_child()

    sys.setprofile(on_event)


multiprocessing.util.register_after_fork(_takers, _guard_data_worker)
