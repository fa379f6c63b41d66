"""Matches the data of a file with the live data of one object."""

from collections.abc import Callable
from typing import Any

from .._core import Entry
from .._errors import Error, IncompatibleError
from .decoder import OMITTED, Decoder
from .encoder import STATE, TREE, Encoder, Part, Place, Rule
from .filling import Filling
from .registry import Conversion

_NEVER_MADE = {"shard": "was sharded", "object": "was an object"}


def top_keys(entry: Entry) -> list[str]:
    """The keys that the file has below an entry, with one for all that belongs to a tree."""
    keys = entry.stored_keys()
    ends = (key for key in keys if key.endswith("." + TREE) and not entry[key].stored_tensor())
    trees = [key.removesuffix(TREE) for key in ends]
    keys = [key for key in keys if not key.startswith(tuple(trees))]
    return keys + [tree[:-1] for tree in trees if not any(map(tree[:-1].startswith, trees))]


class Matching:
    """Gives the data that the file has, with the live parts where they go.

    An object's `load_state_dict` is given whatever was saved. But nothing would check plain data,
    so its parts must be the file's. Only a sequence of bare tensors may grow and shrink.
    """

    def __init__(
        self,
        live: Encoder,
        entry: Entry,
        filling: Filling,
        declare: Callable[[Any, Entry], Any],
        whole_file: bool,
    ) -> None:
        self.missing: list[Any] = []
        """Live parts that the file lacks, and that stay as they are."""
        self._live, self._entry, self._filling = live, entry, filling
        self._declare, self._whole_file = declare, whole_file
        self._untaken = dict(live.parts)
        self._key_at = {part.place: key for key, part in live.parts.items()}
        plain = [part for part in live.parts.values() if part.rule is Rule.PLAIN]
        holders = {part.place[:-1] for part in plain}
        self._closed = {at for at in holders if isinstance(live.containers.get(at), dict)}

    def decode(self, value: Any, owner: type | None, place: Place = ()) -> Any:
        decoder = Decoder(
            self._live, self._load_part, self._entry.note_inexact, owner, self._whole_file
        )
        try:
            loaded = decoder.decode(value, place)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            if isinstance(error, Error):
                raise
            raise IncompatibleError(f"the saved value cannot be rebuilt: {error!r}") from error
        for key, part in self._untaken.items():
            if self._is_needed(part):
                self.missing.append(part.live)
                self._declare(part.live, self._free_entry(key))
        for at, part in self._live.converted.items():
            if at not in decoder.converted and self._is_needed(part):
                self.missing.append(part.live)
                self._free_entry(self._live.key_of((*at, STATE))).exchange(None)
        return loaded

    def _take(self, key: str, place: Place) -> Part | None:
        """By place, since keys such as 1 and "1" flatten alike, and else by a key that is clear."""
        if place in self._key_at:
            return self._untaken.pop(self._key_at[place], None)
        twin = key + "~"
        is_clear = not key.endswith("~") and twin not in self._live.parts
        if key in self._untaken and is_clear and not self._entry[twin].is_stored():
            return self._untaken.pop(key)
        return None

    def _load_part(self, key: str, kind: str, place: Place) -> object:
        part, entry = self._take(key, place), self._entry[key]
        if part is None:
            if place[:-1] in self._closed and place[-1] not in self._live.containers[place[:-1]]:
                return OMITTED
            if kind in _NEVER_MADE and not self._whole_file:
                raise IncompatibleError(
                    f"{key} {_NEVER_MADE[kind]}, so it must exist before the load"
                )
            if self._whole_file and kind != "object" and not entry.stored_tensor():
                raise IncompatibleError(f"{key} is missing from the file")
        return self._declare(self._filling.target(part, key, kind, entry, self._entry), entry)

    def _is_needed(self, part: Part) -> bool:
        if part.rule is not Rule.PLAIN:
            return False
        is_trained = getattr(part.live, "requires_grad", False) and part.live.is_leaf
        is_made = (
            isinstance(part.adapter, Conversion)
            or part.adapter.kind_of(part.live) not in _NEVER_MADE
        )
        if is_trained or not is_made or part.place[:-1] in self._closed:
            return True
        return not any(
            part.place[:depth] in self._live.sequences for depth in range(len(part.place))
        )

    def _free_entry(self, key: str) -> Entry:
        while self._entry[key].is_stored():
            key += "~"
        return self._entry[key]
