"""The attributes of a module or an optimizer that training changes and no `state_dict` has.

Those that differ from what they were at the launch are saved, and set again by a load. The others
are the program's to set. It is all or nothing, since a flag may say that something else is set up.
"""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Collection
from typing import Any

from .._core import Entry
from .._errors import UsageError
from .encoder import TREE, Encoder, Part, Rule
from .notes import exchange_note
from .registry import ArrayAdapter
from .walk import Walk

_SCALARS = {type(None), bool, int, float, str}
_MOST_ITEMS = 100_000
"""A longer container is data that the program has read, and too slow to compare at each save."""


@dataclasses.dataclass
class Attributes:
    values: dict[str, Any]
    """By their paths from the tracked object."""
    put: Callable[[str, Any], None]
    """Ignores a path that leads nowhere."""
    owner: type
    is_saved_elsewhere: Callable[[Any], bool]
    """Of a tensor, such as a view of a parameter."""
    hooks: int = 0
    """How many there are. Nothing can bring back one that training has added."""


@dataclasses.dataclass
class _Sighting:
    """An attribute at one time."""

    content: Any
    """Equal if nothing has changed."""
    identity: Callable[[], object]
    is_storable: bool = True
    generators: int = 0


def _sight(value: Any, attributes: Attributes) -> _Sighting:
    identity: Callable[[], object] = lambda: value  # noqa: E731
    with contextlib.suppress(TypeError):
        identity = weakref.ref(value)
    if isinstance(value, list | tuple | dict | set) and len(value) > _MOST_ITEMS:
        return _Sighting(len(value), identity, is_storable=False)
    encoder = Encoder()
    try:
        tree = repr(encoder.encode(value))
    except UsageError:
        return _Sighting(id(value), identity, is_storable=False)

    def is_own(part: Part) -> bool:
        is_array = isinstance(part.adapter, ArrayAdapter)
        return part.adapter.is_data(part.live) and not (
            is_array and attributes.is_saved_elsewhere(part.live)
        )

    own = [part for part in encoder.parts.values() if is_own(part)]
    return _Sighting(
        (tree, [part.adapter.checksum(part.live) for part in own]),
        identity,
        is_storable=len(own) == len(encoder.parts),
        generators=sum(not isinstance(part.adapter, ArrayAdapter) for part in own),
    )


def _sightings(attributes: Attributes) -> dict[str, Any]:
    """A scalar stands for itself."""
    return {
        path: value if type(value) in _SCALARS else _sight(value, attributes)
        for path, value in attributes.values.items()
    }


def _is_same(now: Any, before: Any) -> bool:
    if isinstance(now, _Sighting):
        return isinstance(before, _Sighting) and now.content == before.content
    return now is before or repr(now) == repr(before)


def declare_attributes(attributes: Attributes, entry: Entry, walk: Walk) -> set[str]:
    """Returns the paths of those that are saved or loaded."""
    first = walk.recall(entry, "attributes", lambda: (_sightings(attributes), attributes.hooks))
    if entry.loading:
        return _load(attributes, entry, walk)
    return _save(attributes, *first, entry, walk) if first and not entry.launching else set()


def _save(
    attributes: Attributes, first: dict[str, Any], hooks: int, entry: Entry, walk: Walk
) -> set[str]:
    changed, lost = {}, ["a hook"] if attributes.hooks > hooks else []
    for path, now in _sightings(attributes).items():
        before = first.get(path, first)
        if _is_same(now, before):
            continue
        if not isinstance(now, _Sighting):
            changed[path] = False
        elif now.is_storable and now.generators <= getattr(before, "generators", 0):
            is_kept = isinstance(before, _Sighting) and before.identity() is attributes.values[path]
            changed[path] = is_kept or now.generators > 0
        else:
            lost.append(path)
    if changed and lost:
        entry.note_gap(
            f"training has changed the attributes {_some(changed)} of {entry.label}, along with "
            f"{_some(lost)}, which cannot be stored. Give it get_extra_state and set_extra_state"
        )
    if not changed or lost:
        return set()
    launched = {path: first[path] for path in changed if type(first.get(path, first)) in _SCALARS}
    in_place = [path for path, is_kept in changed.items() if is_kept]
    exchange_note(
        entry, "attributes", {"in_place": in_place, "launched": Encoder().encode(launched)}
    )
    encoder, place = Encoder(Rule.OWN), entry.companion("relight.attributes")
    value = encoder.encode({path: attributes.values[path] for path in sorted(changed)})
    place[TREE].replicated().exchange(value)
    walk.declare_parts(encoder, place)
    return set(changed)


def _load(attributes: Attributes, entry: Entry, walk: Walk) -> set[str]:
    place = entry.companion("relight.attributes")
    note = exchange_note(entry, "attributes", None)
    if note is None or not (stored := place[TREE].replicated().exchange(None)):
        return set()
    value, live = stored[0], attributes.values
    for path, launched in note["launched"].items():
        if path in value and path in live and type(live[path]) in _SCALARS and entry.launching:
            for chosen in entry.setting(path, [live[path], launched], True, False):
                value[path] = chosen
    encoder = Encoder(Rule.OWN)
    kept = {path: live[path] for path in note["in_place"] if path in live}
    encoder.encode(kept)
    loaded = walk.decode(value, encoder, place, attributes.owner)

    def apply() -> None:
        for path, result in walk.assign(dict(kept), loaded).items():
            attributes.put(path, result)

    entry.on_loaded(apply)
    return set(value)


def _some(paths: Collection[str]) -> str:
    return ", ".join(sorted(paths)[:3]) + (" and more" if len(paths) > 3 else "")
