"""The attributes of an object that training changes and no `state_dict` has.

Those that differ from what they were at the launch are saved, and set again by a load. The others
are the program's to set. A change that cannot be stored is named, unless it came by the end of the
first step. Then it is taken for a setup that each launch repeats.
"""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from .._core import Entry
from .encoder import TREE, Encoder, Rule, is_record
from .fingerprints import SCALARS, Fingerprint, fingerprint, is_same
from .notes import exchange_note
from .registry import adapter_for
from .walk import Walk

_ABSENT = object()


@dataclasses.dataclass
class Attributes:
    owner: type
    is_saved_elsewhere: Callable[[Any], bool] = lambda _: False
    """Of a tensor, such as a view of a parameter."""
    is_collaborator: Callable[[Any], bool] = lambda _: False
    """A helper that holds such a thing, as a trainer holds the model, is no part of this object."""
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    """By their paths from the tracked object."""
    holders: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """By its path with a dot, the `vars` of each object that has some of them."""
    fixtures: dict[str, object] = dataclasses.field(default_factory=dict)
    """What no load can bring back, such as the number of hooks."""

    def add(self, prefix: str, holder: object, values: dict[str, Any], depth: int = 2) -> None:
        """Goes on into helpers of the program's own classes, such as a running mean."""
        self.holders[prefix] = vars(holder)
        for name, value in values.items():
            if type(value) not in SCALARS and depth and self._is_helper(value, holder):
                self.fixtures[prefix + name] = type(value)
                self.add(f"{prefix}{name}.", value, vars(value), depth - 1)
            else:
                self.values[prefix + name] = value

    def _is_helper(self, thing: Any, holder: object) -> bool:
        kinds = (type(thing), type(holder), self.owner)
        own, *packages = (str(kind.__module__).partition(".")[0] for kind in kinds)
        if own in ("builtins", "torch") or own not in (*packages, "__main__") or is_record(thing):
            return False
        if not hasattr(thing, "__dict__") or isinstance(thing, type | dict | list | tuple):
            return False
        adapter = adapter_for(thing)
        is_plain = adapter is None or not (adapter.is_data(thing) or self.is_collaborator(thing))
        return is_plain and not any(map(self.is_collaborator, vars(thing).values()))

    def put(self, path: str, value: Any) -> None:
        name = path.rpartition(".")[2]
        self.holders.get(path.removesuffix(name), {})[name] = value

    def fingerprints(self) -> dict[str, Any]:
        found = {
            path: fingerprint(one, self.is_saved_elsewhere) for path, one in self.values.items()
        }
        fixed = self.fixtures.items()
        return found | {path: Fingerprint(one, lambda: None, False) for path, one in fixed}


def declare_attributes(attributes: Attributes, entry: Entry, walk: Walk) -> set[str]:
    """Returns the paths of those that are saved or loaded."""
    first = walk.recall(entry, "attributes", attributes.fingerprints)
    if entry.loading:
        return _load(attributes, entry, walk)
    if first is None or entry.launching or not walk.launch:
        return set()
    now = attributes.fingerprints()
    changed = _changes(
        attributes,
        first,
        now,
        walk.launch.after_first_step(entry, "attributes", lambda: now),
        entry,
    )
    if changed:
        _save(attributes, changed, first, entry, walk)
    return set(changed)


def _changes(
    attributes: Attributes,
    first: dict[str, Any],
    now: dict[str, Any],
    set_up: dict[str, Any],
    entry: Entry,
) -> dict[str, bool]:
    """Those to save, each with whether it was changed in place."""
    changed, of_setup, lost = {}, [], [path for path in set_up.keys() - now if path in first]
    for path, seen in now.items():
        before = first.get(path, _ABSENT)
        if is_same(seen, before):
            continue
        if not isinstance(seen, Fingerprint):
            changed[path] = False
        elif seen.is_storable and seen.generators <= getattr(before, "generators", 0):
            is_kept = (
                isinstance(before, Fingerprint) and before.identity() is attributes.values[path]
            )
            changed[path] = is_kept or seen.generators > 0
        elif is_same(seen, set_up.get(path, _ABSENT)) and not seen.generators:
            of_setup.append(path)
        else:
            lost.append(path)
    # Such a flag may say that the setup is done, and the next launch must not believe it.
    flags = [
        path
        for path in changed
        if type(now[path]) is bool or (type(now[path]) in SCALARS and first.get(path) is None)
    ]
    if lost or (of_setup and flags):
        entry.note_gap(
            f"training has changed {_some(lost or of_setup)} of {entry.label}, which cannot be "
            "stored. Set that up from run.step, or keep it in the object's state_dict"
        )
    return {} if (lost or of_setup) and flags else changed


def _save(
    attributes: Attributes,
    changed: dict[str, bool],
    first: dict[str, Any],
    entry: Entry,
    walk: Walk,
) -> None:
    values = {path: attributes.values[path] for path in sorted(changed)}
    launched = {path: first[path] for path in values if type(first.get(path, _ABSENT)) in SCALARS}
    note = {
        "in_place": [path for path in values if changed[path]],
        "trained": [
            path
            for path, one in values.items()
            if getattr(one, "requires_grad", 0) is True and one.is_leaf
        ],
        "launched": Encoder().encode(launched),
    }
    exchange_note(entry, "attributes", note)
    encoder, place = Encoder(Rule.OWN), entry.companion("relight.attributes")
    place[TREE].replicated().exchange(encoder.encode(values))
    walk.declare_parts(encoder, place)


def _load(attributes: Attributes, entry: Entry, walk: Walk) -> set[str]:
    place = entry.companion("relight.attributes")
    note = exchange_note(entry, "attributes", None)
    if note is None or not (stored := place[TREE].replicated().exchange(None)):
        return set()
    value, live = stored[0], attributes.values
    for path, launched in note["launched"].items():
        if path in value and path in live and type(live[path]) in SCALARS and entry.launching:
            for chosen in entry.setting(path, [live[path], launched], True, False):
                value[path] = chosen
    encoder = Encoder(Rule.OWN)
    kept = {path: live[path] for path in note["in_place"] if path in live}
    encoder.encode(kept)
    loaded = walk.decode(value, encoder, place, attributes.owner)

    def apply() -> None:
        for path, result in walk.assign(dict(kept), loaded).items():
            attributes.put(path, result.requires_grad_() if path in note["trained"] else result)

    entry.on_loaded(apply)
    return set(value)


def _some(paths: Collection[str]) -> str:
    return ", ".join(sorted(paths)[:3]) + (" and more" if len(paths) > 3 else "")
