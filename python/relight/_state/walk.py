"""One pass over tracked objects, in which each declares its entries to the core.

While loading, nothing changes here: the file may yet be refused. A declaration returns what the
object is to become, with tensors that the core fills later. That may be `Later`.
"""

import collections
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from .._core import Entry
from .assign import Assignment
from .decoder import Later, settled
from .encoder import (
    TREE,
    Encoder,
    Part,
    Place,
    Rule,
    fields_of,
    is_record,
    is_record_type,
    parts_in,
)
from .filling import Filling, exchange_replaced
from .flat import FlatDict
from .layouts import DictLayouts
from .matching import Matching, top_keys
from .notes import Launch, exchange_versions
from .registry import ArrayAdapter, Conversion, adapter_for
from .scalars import tag_of
from .settings import declare_settings
from .wrappers import PerRank

T = TypeVar("T")


def members(things: Iterable[Any], kind: type[T], depth: int = 4) -> Iterator[T]:
    """Those of a kind among the things, and in the containers among them."""
    items = list(things)
    # By type, since most of a state's many items are numbers or tensors.
    notable = {
        one
        for one in set(map(type, items))
        if issubclass(one, (kind, PerRank, dict, list, tuple, *weakref.ProxyTypes))
        or is_record_type(one)
    }
    for thing in (item for item in items if type(item) in notable) if notable else ():
        if isinstance(thing, kind):
            yield thing
        if depth == 0:
            continue
        if isinstance(thing, PerRank):
            yield from members([thing.state], kind, depth - 1)
        elif isinstance(thing, dict | list | tuple):
            yield from members(
                thing.values() if isinstance(thing, dict) else thing, kind, depth - 1
            )
        elif is_record(thing):
            yield from members(fields_of(thing).values(), kind, depth - 1)


class Walk:
    layouts: DictLayouts

    def __init__(
        self,
        tracked: Iterable[object] = (),
        launch: Launch | None = None,
        generators_only: bool = False,
        whole_file: bool = False,
    ) -> None:
        self.tracked, self.generators_only = tracked, generators_only
        self.launch = launch
        """Only a Run has one."""
        self.whole_file = whole_file
        """Whether there is nothing to load into, so that all comes whole and on the host."""
        self.holders: list[object] = []
        """The objects so far that speak for themselves, through a `state_dict` or an adapter."""
        self.passed_over: list[tuple[Part, Any]] = []
        """Of the data that was loaded last. See `Filling`."""
        self._missing: set[int] = set()
        self._made: dict[str, Any] = {}
        self._shared: dict[type, Any] = {}

    def shared(self, kind: type[T]) -> T:
        """The one object of this type that the walk's adapters have in common."""
        if kind not in self._shared:
            self._shared[kind] = kind()
        return self._shared[kind]  # type: ignore[no-any-return]

    def recall(self, entry: Entry, topic: str, take: Callable[[], T]) -> T | None:
        return self.launch.recall(entry, topic, take) if self.launch else None

    def assign(self, live: object, loaded: object) -> Any:
        return Assignment(self._holds_missing).assign(live, settled(loaded))

    def _holds_missing(self, thing: object) -> bool:
        return bool(self._missing) and not self._missing.isdisjoint(map(id, parts_in(thing)))

    def declare(self, thing: Any, entry: Entry) -> Any:
        """With errors under the entry's name."""
        adapter = adapter_for(thing)
        if isinstance(adapter, ArrayAdapter) and adapter.names_its_errors:
            adapter.declare(thing, entry, self)  # quicker, for the many tensors of a model
            return thing
        result = []
        entry.named(lambda: result.append(self.declare_data(thing, entry)))
        return result[0]

    def declare_data(
        self,
        live: Any,
        entry: Entry,
        rule: Rule = Rule.PLAIN,
        owner: type | None = None,
        fixed: Container[str] | None = (),
        has_more: bool = False,
    ) -> Any:
        """`owner` gave it as its state. `fixed` is that of `declare_settings`, or None if it has
        no settings. With `has_more`, other keys may lie below the entry.
        """
        adapter = adapter_for(live)
        if adapter and not isinstance(adapter, Conversion):
            if rule is not Rule.PLAIN and isinstance(adapter, ArrayAdapter):
                part = Part(live, (), rule, adapter)
                filling = self._filling(entry, {"": part})
                self.passed_over = filling.passed_over
                return self.declare(filling.target(part, "", None, entry, entry), entry)
            adapter.declare(live, entry, self)
            return live

        flat = FlatDict.of(live) if rule is Rule.PLAIN else None
        record = entry
        if entry.loading:
            if (adapter or isinstance(live, int | float | None)) and entry.stored_tensor():
                return self._as_state_of(live, self.load_new(entry, None))
            if entry[TREE].is_stored():
                flat, record = None, entry[TREE]
            elif entry.is_stored():
                flat = None
            elif isinstance(live, dict | None) and not flat and (keys := top_keys(entry)):
                return self._load_entries(live, keys, entry)
        if flat:
            return self._declare_flat(live, flat, entry)

        encoder = Encoder(rule)
        value = encoder.encode(live)
        self.holders += [part.live for part in encoder.converted.values()]
        if (encoder.parts or has_more) and not entry.is_stored():
            record = entry[TREE]
        stored = record.exchange(None if entry.loading else value)
        if fixed is not None:
            declare_settings(entry, value, stored[0] if stored else None, fixed, rule is Rule.PLAIN)
        filling = self._filling(entry, encoder.parts)
        if not stored:
            self.declare_parts(encoder, entry)
            return live
        if adapter and tag_of(stored[0]) != "adapted":  # from before it had an adapter
            return self._as_state_of(live, self.decode(stored[0], Encoder(rule), entry, owner))
        loaded = self.decode(stored[0], encoder, entry, owner, filling=filling)
        self.passed_over = filling.passed_over
        return loaded

    def _as_state_of(self, live: Any, loaded: Any) -> Any:
        conversion = adapter_for(live)
        if not isinstance(conversion, Conversion):
            return loaded

        def convert() -> Any:
            made = conversion.from_state(live, settled(loaded))
            return live if made is None else made

        return Later(convert)

    def _filling(self, entry: Entry, parts: Mapping[str, Part]) -> Filling:
        replaced = None if self.generators_only else exchange_replaced(entry, parts, self.launch)
        return Filling(parts if entry.loading else {}, replaced, self._made, self.whole_file)

    def declare_parts(self, encoder: Encoder, entry: Entry) -> None:
        for key, part in encoder.parts.items():
            self.declare(part.live, entry[key])

    def decode(
        self,
        value: Any,
        live: Encoder,
        entry: Entry,
        owner: type | None,
        place: Place = (),
        filling: Filling | None = None,
    ) -> Any:
        """What the file has in place of the data that `live` has encoded."""
        filling = filling or Filling(live.parts, None, self._made, self.whole_file)
        matching = Matching(live, entry, filling, self.declare, self.whole_file)
        loaded = matching.decode(value, owner, place)
        self._missing.update(map(id, matching.missing))
        return loaded

    def load_new(self, entry: Entry, kind: str | None) -> Any:
        """Whatever the file has there, with nothing to load into."""
        filling = Filling({}, None, self._made, self.whole_file)
        return self.declare(filling.target(None, "", kind, entry, entry), entry)

    def _declare_flat(self, live: Any, parts: FlatDict, entry: Entry) -> Any:
        replaced = None if self.generators_only else exchange_replaced(entry, parts, self.launch)
        loaded = live
        if entry.loading and replaced:
            filling, loaded = Filling(parts, replaced, self._made, self.whole_file), {}
            for key, part in parts.items():
                place = entry[key]
                loaded[key] = self.declare(filling.target(part, key, None, place, entry), place)
        else:
            parts.declare(entry, self)
        if entry.loading:
            return _with_versions(loaded, entry, hasattr(live, "_metadata"))
        if not self.generators_only:
            self.layouts.note(entry, list(live), parts.kinds)
            exchange_versions(entry, live)
        return live

    def _load_entries(self, live: Any, keys: list[str], entry: Entry) -> Any:
        """From a file that has entries and no tree, as of a module or from C++."""
        if live and parts_in(live):
            loaded = {key: self.declare(item, entry[str(key)]) for key, item in live.items()}
        else:
            kinds = self.layouts.recall(entry, keys)
            loaded = {key: self.load_new(entry[key], kind) for key, kind in kinds.items()}
        loaded = _with_versions(loaded, entry, hasattr(live, "_metadata"))
        if not any(isinstance(item, Later) for item in loaded.values()):
            return loaded

        def settle_items() -> Any:
            loaded.update({key: settled(item) for key, item in loaded.items()})
            return loaded

        return Later(settle_items)


def _with_versions(items: dict[Any, Any], entry: Entry, has_metadata: bool) -> dict[Any, Any]:
    """As a module's `state_dict` has them, for the day that it is loaded into one."""
    versions = exchange_versions(entry, None)
    if not versions or not (has_metadata or any(number != 1 for number in versions.values())):
        return items
    ordered: Any = collections.OrderedDict(items)
    ordered._metadata = collections.OrderedDict(
        (prefix, {"version": number}) for prefix, number in versions.items()
    )
    return ordered  # type: ignore[no-any-return]
