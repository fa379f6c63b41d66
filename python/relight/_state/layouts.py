"""The order and the devices of dicts of nothing but tensors, which their entries do not tell.

They lie apart, so that such a dict and a module can load each other's entries.
"""

import functools
from collections.abc import Mapping
from typing import Any

from .._core import Entry

NAME = "relight.dicts"


class DictLayouts:
    def __init__(self, entry: Entry) -> None:
        self._entry = entry.per_rank()
        self._noted: dict[str, Any] = {}

    def note(self, dict_entry: Entry, kinds: Mapping[str, str | None]) -> None:
        """`kinds` has the dict's keys, in its order."""
        keys, on_host = sorted(kinds), set(kinds.values()) == {"tensor"}
        # Shards must exist before a load, and so then does their dict.
        if dict_entry.loading or "shard" in kinds.values() or (on_host and keys == list(kinds)):
            return
        if not self._noted:
            self._entry.declare_last(lambda: self._entry.exchange(self._noted))
        numbers = {key: number for number, key in enumerate(keys)}
        order = [numbers[key] for key in kinds]
        self._noted[dict_entry.label] = [order, None if on_host else list(kinds.values())]

    def recall(self, dict_entry: Entry, keys: list[str]) -> dict[str, str | None]:
        """The kind of each of the file's keys, in the order in which they were saved."""
        keys = sorted(keys)
        order, kinds = self._stored.get(dict_entry.label, ([], None))
        if sorted(order) != list(range(len(keys))):
            return dict.fromkeys(keys)
        ordered = [keys[number] for number in order]
        return dict(zip(ordered, kinds, strict=True)) if kinds else dict.fromkeys(ordered)

    @functools.cached_property
    def _stored(self) -> Any:
        return self._entry.exchange(None)[0] if self._entry.is_stored() else {}
