"""Schedulers, whose `state_dict` holds their arguments along with their progress."""

import inspect
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from ..._state import registry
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


def register() -> None:
    registry.register(LRScheduler, Schedulers())
