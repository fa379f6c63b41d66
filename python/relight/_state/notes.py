"""What the file says about an object beside its entries. Either side of a load may lack a note."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._core import Entry

T = TypeVar("T")


class Launch:
    """What a Run's objects were like when the program called `resume`.

    Whatever has changed since is progress, which a load must bring back.
    """

    def __init__(self) -> None:
        self.since = time.monotonic()
        self._taken: dict[tuple[str, str], Any] = {}

    def recall(self, entry: Entry, topic: str, take: Callable[[], T]) -> T | None:
        """What `take` gave during that call. None for an object that was not there then."""
        key = (entry.label, topic)
        if entry.launching and key not in self._taken:
            self._taken[key] = take()
        return self._taken.get(key)

    def after_first_step(self, entry: Entry, topic: str, take: Callable[[], T]) -> T:
        """The same for the first save, or trial of one, which a Run makes after its first step."""
        key = (entry.label, "later " + topic)
        if key not in self._taken:
            self._taken[key] = take()
        return self._taken[key]  # type: ignore[no-any-return]


def exchange_note(entry: Entry, topic: str, note: Any, is_common: bool = False) -> Any:
    """Saves `note` unless it is None, or returns the one that the file has for this rank.

    One that `is_common` is written by every rank that has the object, and stored once if it can be.
    """
    if note is None and not entry.loading:
        return None
    place = entry.companion("relight.notes")["$" + topic]
    stored = (place.replicated() if is_common else place).exchange(note)
    return stored[0] if stored else None


def exchange_versions(entry: Entry, state_dict: Any) -> dict[str, int] | None:
    """The same for the versions of the modules that a `state_dict` comes from, by prefix."""
    metadata: Mapping[str, Any] | None = getattr(state_dict, "_metadata", None)
    if entry.has_renames or (metadata is None and not entry.loading):
        return None
    own = {} if entry.loading else metadata or {}
    versions = {key: one["version"] for key, one in own.items() if type(one.get("version")) is int}
    stored = entry.companion("relight.versions").replicated().exchange(versions)
    return stored[0] if stored else None
