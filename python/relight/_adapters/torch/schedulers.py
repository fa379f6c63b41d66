"""Schedulers, whose `state_dict` holds their arguments along with their progress."""

import inspect
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from ..._core import Entry
from ..._state import registry
from ..._state.notes import exchange_note
from ..._state.walk import Walk
from ..objects import Objects
from .origins import is_torchs

_COMPUTED_ONCE = {"base_lrs", "end_step", "total_size", "min_lrs", "max_lrs"}


class Schedulers(Objects):
    def fixed_settings(self, thing: Any) -> set[str]:
        """PyTorch's never change their arguments, so even a file of no Run shows a new one."""
        if not is_torchs(thing):
            return set()
        names = set(inspect.signature(type(thing)).parameters) - {"last_epoch"} | _COMPUTED_ONCE
        return names.union(*map(self.fixed_settings, getattr(thing, "_schedulers", ())))

    def declare(self, thing: Any, entry: Entry, walk: Walk) -> None:
        """Any scheduler takes another's `state_dict` without a word."""
        super().declare(thing, entry, walk)
        name = type(thing).__name__
        saved = None if walk.generators_only else exchange_note(entry, "class", name)
        if saved not in (None, name):
            entry.note_inexact(f"it was a {saved} and is now a {name}")


def register() -> None:
    registry.register(LRScheduler, Schedulers())
