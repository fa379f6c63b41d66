"""`PerRank` and `Shard`."""

import functools
from typing import Any

from .._core import Entry
from .._errors import UsageError
from .._state import registry
from .._state.decoder import settled
from .._state.encoder import TREE, Encoder
from .._state.registry import ArrayAdapter, adapter_for
from .._state.walk import Walk, members
from .._state.wrappers import PerRank, Shard
from .objects import Objects


class Shards(registry.Adapter):
    def kind_of(self, thing: Shard) -> str:
        return "shard"

    def declare(self, thing: Shard, entry: Entry, walk: Walk) -> None:
        adapter = adapter_for(thing.local)
        if not isinstance(adapter, ArrayAdapter):
            raise UsageError("a Shard holds a plain tensor or an array")
        view = adapter.view_of(thing.local, entry, walk)
        entry.shards(view[1], list(thing.shape), [(list(thing.offset), view)])


class OwnStates(registry.Adapter):
    def declare(self, thing: PerRank, entry: Entry, walk: Walk) -> None:
        entry = entry.per_rank()
        if thing.remap and not walk.generators_only:
            encoder = _encode_for_remap(thing, walk)
            if entry.resized_from and entry.lenient_about_world:
                _remap(thing, encoder, entry, walk)
                return
        loaded = walk.declare_data(thing.state, entry)
        entry.on_loaded(lambda: setattr(thing, "state", walk.assign(thing.state, loaded)))


def _has_state_dict(state: object) -> bool:
    return isinstance(adapter_for(state), Objects)


def _encode_for_remap(thing: PerRank, walk: Walk) -> Encoder:
    """At each save too, so that a state that cannot be remapped shows before the resize."""
    if not any(member is thing for member in members(walk.tracked, PerRank)):
        raise UsageError("a PerRank with a remap must be tracked itself, or in plain containers")
    encoder = Encoder()
    encoder.encode(thing.state.state_dict() if _has_state_dict(thing.state) else thing.state)
    for part in encoder.parts.values():
        if not isinstance(part.adapter, ArrayAdapter):
            raise UsageError(
                "remap takes plain data, tensors and arrays, or one object whose state_dict has "
                f"those, and not a {type(part.live).__name__}"
            )
    return encoder


def _remap(thing: PerRank, live: Encoder, entry: Entry, walk: Walk) -> None:
    saved: list[Any] = []
    owner = type(thing.state) if _has_state_dict(thing.state) else None
    bare = live.parts.get("")

    def read() -> None:
        record = entry[TREE] if entry[TREE].is_stored() else entry
        if entry.stored_tensor() or (not record.is_stored() and entry.stored_keys()):
            saved.append(walk.load_new(entry, bare and bare.adapter.kind_of(bare.live)))
        elif record.is_stored():
            nothing = Encoder()
            nothing.classes = live.classes
            saved.append(walk.decode(record.exchange(None)[0], nothing, entry, owner))
        else:
            saved.append(None)

    for rank in range(entry.resized_from):
        entry.as_saved_rank(rank, read)
    entry.on_loaded(functools.partial(_take_remapped, thing, saved, entry.world, walk))


def _take_remapped(thing: PerRank, saved: list[Any], world: tuple[int, int], walk: Walk) -> None:
    assert thing.remap
    own = thing.remap([settled(state) for state in saved], *world)
    if _has_state_dict(thing.state):
        thing.state.load_state_dict(own)
    else:
        thing.state = walk.assign(thing.state, _in_place(thing.state, own))


def _in_place(live: Any, own: Any) -> Any:
    """Fills the live tensors that fit, since the program may hold them."""
    adapter = adapter_for(live)
    if isinstance(adapter, ArrayAdapter) and isinstance(adapter_for(own), ArrayAdapter):
        if (live.shape, live.dtype) != (own.shape, own.dtype):
            return own
        adapter.copy(own, live)
        return live
    if isinstance(live, dict) and isinstance(own, dict):
        return {key: _in_place(live.get(key), item) for key, item in own.items()}
    if type(live) is type(own) and type(own) in (list, tuple):
        return type(own)([*map(_in_place, live, own), *own[len(live) :]])
    return own


def register() -> None:
    registry.register(PerRank, OwnStates())
    registry.register(Shard, Shards())
