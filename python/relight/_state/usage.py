"""Which optimizers and loaders are in use, so that a save can name one that nobody tracks."""

import contextlib
import dataclasses
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import Any


@dataclasses.dataclass
class Use:
    thing: "weakref.ref[Any]"
    last_used: float = 0
    is_tracked: bool = False
    """Whether any state has had it, since a process may have several."""
    details: dict[str, Any] = dataclasses.field(default_factory=dict)


# By id, since the objects need not be hashable.
_uses: dict[int, Use] = {}
_pauses: list[None] = []
_declarations: list[None] = []
own_iterators: weakref.WeakSet[Any] = weakref.WeakSet()
"""Those of PyTorch's loaders that Relight's loaders have made."""
steps = 0
"""Of all optimizers, in training."""


def use_of(thing: object) -> Use:
    if (use := _uses.get(key := id(thing))) is None:
        forget = _uses.pop  # which outlives this module's names at exit
        use = _uses[key] = Use(weakref.ref(thing, lambda _: forget(key, None)))
    return use


def note_use(thing: object) -> Use:
    use = use_of(thing)
    if not _pauses:
        use.last_used = time.monotonic()
    return use


def note_step() -> bool:
    """Returns whether it is one of the training."""
    global steps
    steps += not _pauses
    return not _pauses


@contextlib.contextmanager
def _counted_in(scopes: list[None]) -> Iterator[None]:
    scopes.append(None)
    try:
        yield
    finally:
        scopes.pop()


def paused() -> contextlib.AbstractContextManager[None]:
    """For work that is not training."""
    return _counted_in(_pauses)


def declaring() -> contextlib.AbstractContextManager[None]:
    """For the time in which a tracked object gives its state."""
    return _counted_in(_declarations)


def is_declaring() -> bool:
    return bool(_declarations)


def all_uses() -> list[Use]:
    return list(_uses.values())


def untracked_since(start: float) -> list[Any]:
    things = (use.thing() for use in all_uses() if use.last_used > start and not use.is_tracked)
    return [thing for thing in things if thing is not None]


def reachable_from(holders: Iterable[object], depth: int = 4) -> set[int]:
    """The ids of what some objects hold, and so may be saving in a form of their own."""
    found: set[int] = set()
    level = list(holders)
    for _ in range(depth + 1):
        level = list({id(thing): thing for thing in level if id(thing) not in found}.values())
        found.update(map(id, level))
        level = [item for thing in level for item in _held_by(thing)]
    return found


def _held_by(thing: Any) -> Iterable[object]:
    if isinstance(thing, dict | list | tuple):
        items = thing.values() if isinstance(thing, dict) else thing
        return items if len(items) <= 100 else ()
    return () if isinstance(thing, type) else list(getattr(thing, "__dict__", {}).values())
