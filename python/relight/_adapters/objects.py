"""Objects that have `state_dict` and `load_state_dict`."""

import math
from collections.abc import Container
from typing import Any

from .._core import Entry
from .._state import registry
from .._state.decoder import settled
from .._state.encoder import Encoder, Part, Rule
from .._state.filling import Memory
from .._state.walk import Walk

_SAMPLE_SIZE = 1024


class Objects(registry.Adapter):
    def fixed_settings(self, thing: Any) -> Container[str] | None:
        """The keys that training never changes. None if no key is a setting."""
        return ()

    def declare(self, thing: Any, entry: Entry, walk: Walk) -> None:
        if not walk.generators_only:
            declare_state_dict(thing, entry, walk, Rule.GIVEN, self.fixed_settings(thing))


def declare_state_dict(
    thing: Any,
    entry: Entry,
    walk: Walk,
    rule: Rule,
    fixed: Container[str] | None,
    has_more: bool = False,
) -> Any:
    """Returns what `load_state_dict` will get."""
    walk.holders.append(thing)
    live, walk.passed_over = thing.state_dict(), []
    loaded = walk.declare_data(live, entry, rule, type(thing), fixed, has_more)
    passed_over = walk.passed_over
    if loaded is not live:
        entry.on_loaded(lambda: _load(thing, settled(loaded), passed_over))
    return loaded


def _sample_of(array: Any) -> str:
    step = 1 + math.prod(array.shape) // _SAMPLE_SIZE
    return repr(array.reshape(-1)[::step].tolist())


def _load(thing: Any, state: Any, passed_over: list[tuple[Part, Any]]) -> None:
    """An object may count on a load in place, and leave a tensor of its state as it is."""
    samples = [_sample_of(part.live) for part, _ in passed_over]
    thing.load_state_dict(state)
    if not passed_over:
        return
    after = Encoder()
    after.encode(thing.state_dict())
    now_at = {part.place: part for part in after.parts.values()}
    for (part, loaded), sample in zip(passed_over, samples, strict=True):
        assert isinstance(part.adapter, registry.ArrayAdapter)
        now = now_at.get(part.place)
        is_kept = now and Memory(part.live, part.adapter).holds(now.live, now.adapter)
        if is_kept and _sample_of(part.live) == sample:
            part.adapter.copy(loaded, part.live)


def register() -> None:
    registry.register(registry.STATE_DICT, Objects())
