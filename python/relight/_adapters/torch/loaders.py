"""torchdata's StatefulDataLoader, which draws from the global generator to make its iterator.

A job that is never stopped does so once for each epoch. So must one that is saved or resumed.
"""

import dataclasses
from typing import Any

import torch

from ..._core import Entry
from ..._state import registry
from ..._state.encoder import Rule
from ..._state.walk import Walk
from ..objects import declare_state_dict


@dataclasses.dataclass
class _Position:
    loader: Any

    def state_dict(self) -> Any:
        if self.loader._iterator is None:  # its own would make one
            return self.loader.next_iter_state or {}
        return self.loader.state_dict()

    def load_state_dict(self, state: Any) -> None:
        loader = self.loader
        loader.load_state_dict(state)
        vars(loader).pop("_get_iterator", None)
        if not state:
            return

        # Not now, since the program may yet tell the sampler its epoch.
        def make_again() -> Any:
            del loader._get_iterator
            with torch.random.fork_rng(devices=[]):
                return loader._get_iterator()

        loader._get_iterator = make_again


class StatefulLoaders(registry.Adapter):
    def declare(self, thing: Any, entry: Entry, walk: Walk) -> None:
        if not walk.generators_only:
            declare_state_dict(_Position(thing), entry, walk, Rule.GIVEN, fixed=None)


def register() -> None:
    name = "torchdata.stateful_dataloader.stateful_dataloader.StatefulDataLoader"
    registry.register(name, StatefulLoaders())
