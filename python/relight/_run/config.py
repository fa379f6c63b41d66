"""A job's settings, which a Run records in each checkpoint."""

import enum
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import _core
from .._state.encoder import fields_of, is_record
from .options import Path


class Config:
    """From a dict, an `argparse.Namespace` or a dataclass. Overrides are like `optim.lr=3e-4`."""

    def __init__(self, values: object = None, overrides: Iterable[str] = ()) -> None:
        self._fields: dict[str, Any] = {"values": _as_json({} if values is None else values)}
        self._override(overrides)

    @classmethod
    def read(cls, file: Path, overrides: Iterable[str] = ()) -> "Config":
        """A JSON object. Comments, trailing commas, byte order marks and UTF-16 are fine."""
        config = cls()
        config._fields = _core.read_config(os.fsencode(file))
        config._override(overrides)
        return config

    def __getitem__(self, dotted_path: str) -> Any:
        return _core.config_at(self._fields, dotted_path)

    def _override(self, assignments: Iterable[str]) -> None:
        for assignment in assignments:
            self._fields = _core.override_config(self._fields, assignment)


def _as_json(setting: Any) -> Any:
    """A config is for people to read and compare, and never comes back as objects."""
    if is_record(setting):
        setting = fields_of(setting)
    if isinstance(setting, Mapping):
        return {str(key): _as_json(item) for key, item in setting.items()}
    if isinstance(setting, list | tuple):
        return [_as_json(item) for item in setting]
    if isinstance(setting, set | frozenset):
        return sorted(map(_as_json, setting), key=repr)
    if isinstance(setting, enum.Enum):
        return setting.name
    if isinstance(setting, np.generic | np.ndarray):
        return _as_json(setting.tolist())
    if isinstance(setting, int):
        return setting if -(2**63) <= setting < 2**63 else str(setting)
    if isinstance(setting, str | float | None):
        return setting
    # By name, since the text of a function holds its address.
    return getattr(setting, "__qualname__", None) or str(setting)
