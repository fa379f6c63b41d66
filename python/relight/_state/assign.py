"""Puts loaded data in place, so that those who hold a container see it."""

import collections
from collections.abc import Callable
from typing import Any

from .encoder import fields_of, is_record, other_attributes_of
from .registry import adapter_for
from .scalars import are_scalars


def is_mutable(thing: object) -> bool:
    if adapter_for(thing):
        return False  # its adapter has had its say
    if is_record(thing):
        return not getattr(getattr(thing, "__dataclass_params__", None), "frozen", False)
    return isinstance(thing, dict | list | set | collections.deque | bytearray)


def can_take(live: object, loaded: object) -> bool:
    both_dicts = isinstance(live, dict) and isinstance(loaded, dict)
    return live is loaded or (is_mutable(live) and (both_dicts or type(live) is type(loaded)))


class Assignment:
    """`stays` tells which live items outlast a file that lacks them."""

    def __init__(self, stays: Callable[[object], bool]) -> None:
        self._stays = stays
        self._filled: set[int] = set()

    def assign(self, live: Any, loaded: Any) -> Any:
        """Returns `live`, changed, where that can be done, and else `loaded`."""
        if type(live) is tuple and type(loaded) is tuple:
            return tuple(self._items(live, loaded))
        # A container that is there twice, as in `[[]] * 2`, may have been two when it was saved.
        if live is loaded or not can_take(live, loaded) or id(live) in self._filled:
            return live if self._stays(live) else loaded
        self._filled.add(id(live))
        if isinstance(live, dict):
            self._update(live, loaded)
        elif is_record(live):
            for name, field in (fields_of(loaded) | other_attributes_of(loaded)).items():
                setattr(live, name, self.assign(getattr(live, name, None), field))
        else:
            items = self._items(live, loaded) if isinstance(live, list) else loaded
            live.clear()
            (live.update if isinstance(live, set) else live.extend)(items)
        return live

    def _items(self, live: Any, loaded: Any) -> list[Any]:
        if are_scalars(live):
            return list(loaded)
        rest = live[len(loaded) :] if self._stays(live[len(loaded) :]) else loaded[len(live) :]
        return [*map(self.assign, live, loaded), *rest]

    def _update(self, live: dict[Any, Any], loaded: dict[Any, Any]) -> None:
        items = {key: self.assign(live.get(key), item) for key, item in loaded.items()}
        items |= {key: item for key, item in live.items() if key not in items and self._stays(item)}
        if hasattr(loaded, "_metadata") and hasattr(live, "__dict__"):
            vars(live)["_metadata"] = loaded._metadata
        live.clear()
        for key, item in items.items():  # a Counter's `update` would add
            live[key] = item
