"""The adapters of the built-in types."""

import functools
import sys

from . import arrays, generators, objects, wrappers


def register_frameworks() -> None:
    """Relight never imports PyTorch for a program that has not."""
    if "torch" in sys.modules:
        _register_torch()


@functools.cache
def _register_torch() -> None:
    from .torch import register

    register()


for _module in (arrays, generators, objects, wrappers):
    _module.register()
register_frameworks()
