"""The wrapper of a model that is being fine-tuned."""

from typing import Any

from .._adapters import register_frameworks
from .._state.wrappers import WithoutBase


class Trainable(WithoutBase):
    """Track this in the place of a module, to store only what trains or has changed.

    A parameter that is frozen when the module is first wrapped, and a buffer of 1 MiB or more, is
    stored as a hash for as long as its bytes stay the same. So wrap it once it has its base
    weights. A load, also into the bare module, names those that the module then does not have.
    """

    def __init__(self, module: Any) -> None:
        from .._adapters.torch import base_weights, modules

        register_frameworks()
        base_weights.remember(module, modules.state_dict_of)
        self.module = module
