"""Which adapter serves which type. The built-in types are registered as a user's are."""

import builtins
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .. import _core
from .._core import Entry
from .._errors import UsageError

T = TypeVar("T")


class Adapter:
    """Declares the entries of an object that a load restores in place."""

    def choose(self, thing: Any) -> "Adapter":
        """For a type whose objects are not all stored alike."""
        return self

    def kind_of(self, thing: Any) -> str:
        """What the file says of it. Only a "tensor" or an "array" can be made by a load."""
        return "object"

    def declare(self, thing: Any, entry: Entry, walk: Any) -> None:
        raise NotImplementedError

    def declare_all(self, things: Mapping[str, Any], entry: Entry, walk: Any) -> None:
        """Each under its key. They are tensors or shards, of which there may be very many."""
        for key, thing in things.items():
            walk.declare(thing, entry[key])

    def join(self, thing: Any, run: Any) -> None:
        """Is called when a Run begins to track the object."""

    def is_data(self, thing: Any) -> bool:
        """Whether it can be stored, and is no more than its content, as a tensor or a generator."""
        return False

    def checksum(self, thing: Any) -> int:
        """Of what `is_data`."""
        raise NotImplementedError


class ArrayAdapter(Adapter):
    """For a block of numbers, which a load can fill or make anew."""

    names_its_errors = False

    def view_of(self, thing: Any, entry: Entry, walk: Any) -> "_core.View":
        raise NotImplementedError

    def fits(self, thing: Any, dtype: str, shape: list[int]) -> bool:
        raise NotImplementedError

    def allocate(self, dtype: str, shape: list[int], kind: str | None, like: Any = None) -> Any:
        """On the device of `like`, or else on the kind of device that `kind` names."""
        raise NotImplementedError

    def copy(self, source: Any, target: Any) -> None:
        target[...] = source

    def memory_of(self, thing: Any) -> tuple[object, int]:
        """The object that owns its memory, and its address. Views of it have the same."""
        raise NotImplementedError

    def is_parameter(self, thing: Any) -> bool:
        """Whether others hold it in order to train it, so that no other can take its place."""
        return False


@dataclasses.dataclass
class Conversion(Adapter):
    """For an object that is stored as what `to_state` gives, under `name`."""

    name: str
    to_state: Callable[[Any], Any]
    from_state: Callable[[Any, Any], Any]
    is_tensor: bool = False
    """Then the live one is passed only where a load would fill a plain tensor in place."""
    fills_in_place: bool = False
    """Whether the tensors of the live one's state may be filled."""


_adapters: dict[type | str, tuple[Adapter, bool]] = {}
arrays: dict[str, ArrayAdapter] = {}
"""What makes an "array" and a "tensor"."""
conversions: dict[str, Conversion] = {}
last_steps: list[Callable[[Entry, Any], None]] = []
"""They get the walk once all its objects are declared."""


def register(kind: type | str, adapter: Adapter, with_subclasses: bool = True) -> None:
    """A class that may not be imported yet is given by its module and name."""
    _adapters[kind] = adapter, with_subclasses
    if isinstance(adapter, Conversion):
        conversions[adapter.name] = adapter
    _adapter_of_type.cache_clear()


@functools.lru_cache(maxsize=1024)
def _adapter_of_type(kind: type) -> Adapter | None:
    for base in kind.__mro__:
        found = _adapters.get(base) or _adapters.get(f"{base.__module__}.{base.__qualname__}")
        if found and (found[1] or base is kind):
            return found[0]
    return None


STATE_DICT = "whatever has state_dict and load_state_dict"


def adapter_for(thing: Any) -> Adapter | None:
    """None for plain data, and for what cannot be stored."""
    kind: Any = type(thing)
    if adapter := _adapter_of_type(kind):
        return adapter.choose(thing)
    if kind.__module__ == "builtins" or isinstance(thing, type):
        return None
    methods = (getattr(thing, name, None) for name in ("state_dict", "load_state_dict"))
    return _adapters[STATE_DICT][0] if all(map(callable, methods)) else None


def register_adapter(
    type: builtins.type[T],
    to_state: Callable[[T], object],
    from_state: Callable[[T | None, Any], T | None],
) -> None:
    """Makes the objects of a type and its subclasses storable, wherever they lie in a state.

    `to_state(thing)` gives anything that can be stored, such as a dict of tensors and numbers. A
    load calls `from_state(live, state)` with what was saved. That either changes `live` and
    returns None, or returns the object that is to take its place. `live` is None where the program
    has no such object yet, as in the state of an optimizer that has not stepped.

    The file holds the type's name, so register it before the load, on every rank.
    """
    if not isinstance(type, builtins.type) or not callable(to_state) or not callable(from_state):
        raise UsageError("register_adapter takes a class and two functions")
    if type in (object, builtins.type(None), bool, int, float, str, bytes, list, tuple, dict):
        raise UsageError(f"states are made of {type.__name__}, so it takes no adapter")
    register(type, Conversion(type.__qualname__, to_state, from_state))
