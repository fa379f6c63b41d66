"""One pass over tracked objects, in which each declares its entries to the core.

While loading, nothing changes here: the file may yet be refused. A declaration returns what the
object is to become, with tensors that the core fills later.
"""

import collections
import sys
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _arrays, _generators
from ._assign import Assignment
from ._core import Entry
from ._errors import Error, IncompatibleError, UsageError
from ._layouts import DictLayouts
from ._values import OMITTED, Decoder, Encoder, Part, Place
from ._wrappers import PerRank, Renamed, Shard

if TYPE_CHECKING:
    from ._torch.objects import TorchWalk

TREE = "$tree"
"""The key of the value that says where a container's tensors go."""

_NEVER_MADE = {"shard": "was sharded", "object": "was an object"}


class Native:
    """One of Relight's objects whose state the core holds."""

    _core: Any


def _has_state_dict(thing: object) -> bool:
    methods = (getattr(thing, name, None) for name in ("state_dict", "load_state_dict"))
    return all(map(callable, methods)) and not isinstance(thing, type)


class Walk:
    layouts: DictLayouts

    def __init__(
        self,
        tracked: Iterable[object] = (),
        generators_only: bool = False,
        whole_file: bool = False,
    ) -> None:
        self.tracked, self.generators_only = tracked, generators_only
        self._missing: set[int] = set()
        """The ids of live parts that the file lacks."""
        self.whole_file = whole_file
        """Whether there is nothing to load into, so that all comes whole and on the host."""
        self.torch: TorchWalk | None = None
        if "torch" in sys.modules:
            from ._torch import objects

            # A cycle would keep the tracked objects until the next collection.
            self.torch = objects.TorchWalk(weakref.proxy(self))

    def kind_of_part(self, thing: object) -> str | None:
        if _arrays.is_array(thing):
            return "array"
        if self.torch and (kind := self.torch.kind_of_part(thing)):
            return kind
        if isinstance(thing, Shard):
            return "shard"
        is_object = isinstance(thing, Native | PerRank | Renamed) or _has_state_dict(thing)
        return "object" if is_object or _generators.adapt(thing) else None

    def parts_in(self, thing: object) -> list[Any]:
        encoder = Encoder(self.kind_of_part)
        encoder.encode(thing)
        return [part.live for part in encoder.parts.values()]

    def assign(self, live: object, loaded: object) -> Any:
        return Assignment(self._holds_missing).assign(live, loaded)

    def _holds_missing(self, thing: object) -> bool:
        return bool(self._missing) and not self._missing.isdisjoint(map(id, self.parts_in(thing)))

    def declare(self, thing: Any, entry: Entry) -> Any:
        """With errors under the entry's name."""
        result = []
        entry.named(lambda: result.append(self._declare(thing, entry)))
        return result[0]

    def _declare(self, thing: Any, entry: Entry) -> Any:
        if isinstance(thing, PerRank):
            loaded = self._declare(thing.state, entry.per_rank())
            entry.on_loaded(lambda: setattr(thing, "state", self.assign(thing.state, loaded)))
        elif generator := _generators.adapt(thing):
            entry.generator(generator)
        elif isinstance(thing, Native):
            entry.native(thing._core)
        elif _arrays.is_array(thing):
            entry.tensor(_arrays.view_of(thing, entry))
        elif isinstance(thing, Shard):
            self._declare_shard(thing, entry)
        elif self.torch and self.torch.declare(thing, entry):
            pass
        elif _has_state_dict(thing):
            self.declare_state_dict(thing, entry)
        else:
            return self.declare_data(thing, entry, is_state_dict=False)
        return thing

    def _declare_shard(self, shard: Shard, entry: Entry) -> None:
        if _arrays.is_array(shard.local):
            view = _arrays.view_of(shard.local, entry)
        elif self.torch and self.torch.is_plain_tensor(shard.local):
            view = self.torch.view_of(shard.local, entry)
        else:
            raise UsageError("a Shard holds a plain tensor or an array")
        entry.shards(view[1], list(shard.shape), [(list(shard.offset), view)])

    def declare_state_dict(self, thing: Any, entry: Entry, has_more: bool = False) -> Any:
        """Returns what `load_state_dict` will get. With `has_more`, other keys may lie below."""
        if self.generators_only:
            return None
        live = thing.state_dict()
        loaded = self.declare_data(live, entry, is_state_dict=True, has_more=has_more)
        if loaded is not live:
            entry.on_loaded(lambda: thing.load_state_dict(loaded))
        return loaded

    def _is_flat(self, data: Any) -> bool:
        """Whether its entries alone describe it, as they do a module."""
        if type(data) not in (dict, collections.OrderedDict) or not data or not self.torch:
            return False
        is_tensor = self.torch.is_tensor
        return TREE not in data and all(
            type(key) is str and (is_tensor(item) or isinstance(item, Shard))
            for key, item in data.items()
        )

    def declare_data(
        self, live: Any, entry: Entry, is_state_dict: bool, has_more: bool = False
    ) -> Any:
        if self.kind_of_part(live):  # what a state_dict has returned
            return (
                self.load_part(live, entry, None, True)
                if entry.loading
                else self._declare(live, entry)
            )
        flat = not is_state_dict and self._is_flat(live)
        record = entry
        if entry.loading:
            if isinstance(live, int | float | None) and entry.stored_tensor():
                return self.load_part(None, entry, None, False)
            if entry[TREE].is_stored():
                flat, record = False, entry[TREE]
            elif entry.is_stored():
                flat = False
            elif isinstance(live, dict | None) and (keys := entry.stored_keys()):
                return self._load_entries(live or {}, keys, entry)
        if flat:
            for key, item in live.items():
                self.declare_item(item, entry[key])
            if not self.generators_only:
                self.layouts.note(entry, {key: self.kind_of_part(live[key]) for key in live})
            return live

        encoder = Encoder(self.kind_of_part)
        value = encoder.encode(live)
        if (encoder.parts or has_more) and not entry.is_stored():
            record = entry[TREE]
        if stored := record.exchange(value):
            return self.decode(stored[0], encoder, entry, is_state_dict)
        self.declare_parts(encoder, entry)
        return live

    def declare_item(self, item: Any, entry: Entry) -> Any:
        """As `declare`, but quicker for the many tensors of a model."""
        if self.torch and self.torch.declare_if_simple(item, entry):
            return item
        return self.declare(item, entry)

    def declare_parts(self, encoder: Encoder, entry: Entry) -> None:
        for key, part in encoder.parts.items():
            self.declare_item(part.live, entry[key])

    def _load_entries(self, live: dict[Any, Any], keys: list[str], entry: Entry) -> dict[str, Any]:
        """From a file that has entries and no tree, as of a module or from C++."""
        if any(self.kind_of_part(item) or self.parts_in(item) for item in live.values()):
            return {key: self.declare_item(item, entry[str(key)]) for key, item in live.items()}
        trees = [key.removesuffix(TREE) for key in keys if key.endswith("." + TREE)]
        keys = [key for key in keys if not key.startswith(tuple(trees))]
        keys += [tree[:-1] for tree in trees if not any(map(tree[:-1].startswith, trees))]
        kinds = self.layouts.recall(entry, keys)
        return {key: self.load_part(None, entry[key], kind, False) for key, kind in kinds.items()}

    def decode(self, value: Any, live: Encoder, entry: Entry, is_state_dict: bool) -> Any:
        """The data that the file has, with the live parts where they go.

        An object's `load_state_dict` is given whatever was saved. But nothing would check plain
        data, so its parts must be the file's. Only a sequence of bare tensors may grow and shrink.
        """
        untaken = dict(live.parts)
        closed = {part.place[:-1] for part in untaken.values()} & live.dicts.keys()

        def load_part(key: str, kind: str, place: Place) -> object:
            part = untaken.pop(key, None)
            is_extra = place[:-1] in closed and place[-1] not in live.dicts[place[:-1]]
            if part is None and not is_state_dict and is_extra:
                return OMITTED
            if part is None and kind in _NEVER_MADE and not self.whole_file:
                raise IncompatibleError(
                    f"{key} {_NEVER_MADE[kind]}, so it must exist before the load"
                )
            if self.whole_file and kind != "object" and not entry[key].stored_tensor():
                raise IncompatibleError(f"{key} is missing from the file")
            return self.load_part(part and part.live, entry[key], kind, is_state_dict)

        try:
            loaded = Decoder(live.classes, load_part, entry.note_inexact).decode(value)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            if isinstance(error, Error):
                raise
            raise IncompatibleError(f"the saved value cannot be rebuilt: {error!r}") from error
        for key, part in untaken.items():
            if not is_state_dict and (part.place[:-1] in closed or not self._may_go(part, live)):
                self._missing.add(id(part.live))
                self.declare(part.live, entry[key])
        return loaded

    def _may_go(self, part: Part, live: Encoder) -> bool:
        is_parameter = self.torch and self.torch.is_parameter(part.live)
        if is_parameter or self.kind_of_part(part.live) in _NEVER_MADE:
            return False
        return any(part.place[:depth] in live.sequences for depth in range(len(part.place)))

    def load_part(self, live: Any, entry: Entry, kind: str | None, may_replace: bool) -> Any:
        stored = entry.stored_tensor()
        if stored is None or isinstance(live, Shard | PerRank):
            return self.declare(live, entry)
        if live is None or (may_replace and not self._fits(live, *stored)):
            live = self._allocate(kind, *stored)
        return self.declare_item(live, entry)

    def _fits(self, live: Any, dtype: str, shape: list[int]) -> bool:
        if _arrays.is_array(live):
            return _arrays.fits(live, dtype, shape)
        return self.torch is not None and self.torch.fits(live, dtype, shape)

    def _allocate(self, kind: str | None, dtype: str, shape: list[int]) -> Any:
        if kind == "array" or self.torch is None:
            return _arrays.allocate(dtype, shape)
        return self.torch.allocate(dtype, shape, None if self.whole_file else kind)
