"""Which live tensor a load fills, and where it makes a new one.

A tensor that the saved run has only written to must be filled, since others may hold it. One that
the run has replaced must not be: it may be an alias of a constant or of the model's weights. A
Run's file says which were replaced, and else the `Rule` decides.
"""

import weakref
from collections.abc import Mapping
from typing import Any

from .._core import Entry
from . import registry
from .encoder import Part, Rule
from .notes import Launch, exchange_note
from .registry import ArrayAdapter


class Memory:
    """Knows a tensor's or an array's memory again, without keeping it."""

    def __init__(self, thing: Any, adapter: ArrayAdapter) -> None:
        owner, self._address = adapter.memory_of(thing)
        self._owner = weakref.ref(owner)

    def holds(self, thing: Any, adapter: registry.Adapter | None) -> bool:
        if not isinstance(adapter, ArrayAdapter):
            return False
        owner, address = adapter.memory_of(thing)
        return owner is self._owner() and address == self._address


def replaceable(parts: Mapping[str, Part]) -> dict[str, tuple[Any, ArrayAdapter]]:
    return {
        key: (part.live, part.adapter)
        for key, part in parts.items()
        if isinstance(part.adapter, ArrayAdapter) and not part.adapter.is_parameter(part.live)
    }


def exchange_replaced(
    entry: Entry, parts: Mapping[str, Part], launch: Launch | None
) -> set[str] | None:
    """The keys of the tensors that the saved run had replaced, if the file tells."""
    replaced = None
    if launch and parts:
        first = launch.recall(
            entry, "memory", lambda: {key: Memory(*one) for key, one in replaceable(parts).items()}
        )
        if first and not entry.loading:
            replaced = [
                key
                for key, part in parts.items()
                if key in first and not first[key].holds(part.live, part.adapter)
            ]
    stored = exchange_note(entry, "replaced", replaced) if parts else None
    return None if stored is None else set(stored)


class Filling:
    """For the tensors of one object. `made` has the walk's new tensors that others may share."""

    def __init__(
        self,
        parts: Mapping[str, Part],
        replaced: set[str] | None,
        made: dict[str, Any],
        on_host: bool,
    ) -> None:
        self.passed_over: list[tuple[Part, Any]] = []
        """Live tensors that would have fitted, each with the one that stands in for it."""
        self._replaced, self._made, self._on_host = replaced, made, on_host
        self._sharing: dict[int, list[str]] = {}
        for key, part in parts.items():
            if part.rule is not Rule.PLAIN and isinstance(part.adapter, ArrayAdapter):
                self._sharing.setdefault(part.adapter.memory_of(part.live)[1], []).append(key)

    def target(
        self, part: Part | None, key: str, kind: str | None, entry: Entry, root: Entry
    ) -> Any:
        """What is to be declared at `entry`, which is `root[key]`."""
        if part is None:
            stored = entry.stored_tensor()
            return stored and self._make(entry, stored, kind)
        if part.rule is Rule.PLAIN and key not in (self._replaced or ()):
            return part.live
        if not isinstance(part.adapter, ArrayAdapter) or not (stored := entry.stored_tensor()):
            return part.live
        if not part.adapter.fits(part.live, *stored):
            return self._make(entry, stored, kind, part)
        if part.adapter.is_parameter(part.live) or not self._must_not_change(
            part, key, entry, root
        ):
            return part.live
        self.passed_over.append((part, self._make(entry, stored, kind, part)))
        return self.passed_over[-1][1]

    def _must_not_change(self, part: Part, key: str, entry: Entry, root: Entry) -> bool:
        assert isinstance(part.adapter, ArrayAdapter)
        if part.rule is Rule.GIVEN if self._replaced is None else key in self._replaced:
            return True
        # It may stand for several that differ in the file.
        sharing = self._sharing.get(part.adapter.memory_of(part.live)[1], [])
        if len(sharing) < 2 or self._replaced is not None:
            return False
        alias = entry.stored_alias()
        return not alias or any(root[other].stored_alias() != alias for other in sharing)

    def _make(
        self,
        entry: Entry,
        stored: tuple[str, list[int]],
        kind: str | None,
        like: Part | None = None,
    ) -> Any:
        adapter = registry.arrays.get("array" if kind == "array" else "tensor")
        adapter = adapter or registry.arrays["array"]
        if (
            like
            and isinstance(like.adapter, ArrayAdapter)
            and kind in (None, like.adapter.kind_of(like.live))
        ):
            adapter = like.adapter
        else:
            like = None
        alias = entry.stored_alias()
        shared = f"{alias} {kind == 'array'} {stored}"
        if not alias or shared not in self._made:
            kind = None if self._on_host else kind
            self._made[shared] = adapter.allocate(*stored, kind, like and like.live)
        return self._made[shared] if alias else self._made.pop(shared)
