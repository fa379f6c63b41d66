"""Relight in other people's training loops. Each module imports its framework when it is used."""

import importlib
import types


def __getattr__(name: str) -> types.ModuleType:
    if name not in ("accelerate", "dcp", "lightning", "transformers"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
