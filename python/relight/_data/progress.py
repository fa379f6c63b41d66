"""Shows how far a replay has come, in lines that also read well in a batch job's log."""

import time

from .. import _core

_WIDTH = 20


class ProgressBar:
    def __init__(self, what: str, total: int, is_shown: bool) -> None:
        self._what, self._total, self._is_shown = what, total, is_shown and total > 0
        self._filled, self._shown_at = -1, -float("inf")
        self.show(0)

    def show(self, done: int) -> None:
        if not self._is_shown:
            return
        filled = min(done * _WIDTH // self._total, _WIDTH)
        self._is_shown = filled < _WIDTH
        patience = 2 if filled > self._filled else 60
        if filled == _WIDTH or time.monotonic() - self._shown_at >= patience:
            self._filled, self._shown_at = filled, time.monotonic()
            bar = f"{'#' * filled:-<{_WIDTH}}"
            _core.inform(
                f"replaying [{bar}] {min(done, self._total)} of {self._total} {self._what}"
            )
