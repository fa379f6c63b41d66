"""The order and the devices of dicts of nothing but tensors, which their entries do not tell.

They lie apart, so that such a dict and a module can load each other's entries.
"""

import functools
from typing import Any

from .._core import Entry

NAME = "relight.dicts"


class DictLayouts:
    def __init__(self, entry: Entry) -> None:
        self._entry = entry.per_rank()
        self._noted: dict[str, Any] = {}

    def note(self, dict_entry: Entry, keys: list[str], kinds: list[str]) -> None:
        """Both are in the dict's order."""
        by_key, on_host = sorted(range(len(keys)), key=keys.__getitem__), set(kinds) == {"tensor"}
        # Shards must exist before a load, and so then does their dict.
        if dict_entry.loading or "shard" in kinds or (on_host and by_key == sorted(by_key)):
            return
        if not self._noted:
            self._entry.declare_last(lambda: self._entry.exchange(self._noted))
        order = sorted(range(len(keys)), key=by_key.__getitem__)
        self._noted[dict_entry.label] = [order, None if on_host else kinds]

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
