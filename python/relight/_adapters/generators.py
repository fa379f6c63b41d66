"""The generators of CPython and NumPy, with the states that their C++ twins have."""

import copy
import dataclasses
import platform
import random
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._errors import IncompatibleError
from .._state import registry
from .._state.walk import Walk

_WORDS = 624


def twister_words(seed: int) -> npt.NDArray[np.uint32]:
    return np.frombuffer(_core.twister_words(seed), np.uint32)


def _twister(words: list[int], position: int, spare: float | None) -> dict[str, Any]:
    return {"word_bits": 32, "words": words, "position": position, "spare_gaussian": spare}


def _fields_of(state: Any) -> Any:
    """A bit generator's state, with lists for its arrays and text for its wide integers."""
    if isinstance(state, dict):
        return {name: _fields_of(field) for name, field in state.items()}
    if isinstance(state, np.ndarray | list | tuple):
        return [_fields_of(field) for field in state]
    return hex(state) if isinstance(state, int | np.integer) else state


def _state_of(fields: Any) -> Any:
    if isinstance(fields, dict):
        return {name: _state_of(field) for name, field in fields.items()}
    if isinstance(fields, list):
        return [_state_of(field) for field in fields]
    return int(fields, 16) if isinstance(fields, str) and "0x" in fields[:3] else fields


class PythonRandom:
    """A `random.Random`, or the module."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator

    def state(self) -> dict[str, Any]:
        _, (*words, position), spare = self.generator.getstate()
        return _twister(words, position, spare)

    def check_state(self, state: dict[str, Any]) -> None:
        PythonRandom(random.Random(0)).set_state(state)

    def set_state(self, state: dict[str, Any]) -> None:
        self.generator.setstate((3, (*state["words"], state["position"]), state["spare_gaussian"]))

    def reseed(self, seed: int) -> None:
        self.set_state(_twister(twister_words(seed).tolist(), _WORDS, None))


class NumpyLegacy:
    """A `RandomState`, or the module `numpy.random`."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator

    def state(self) -> Any:
        state = self.generator.get_state(legacy=False)
        if state["bit_generator"] != "MT19937":
            return _fields_of(state)
        spare = state["gauss"] if state["has_gauss"] else None
        return _twister(state["state"]["key"].tolist(), state["state"]["pos"], spare)

    def check_state(self, state: dict[str, Any]) -> None:
        NumpyLegacy(np.random.RandomState(self._bit_generator()(0))).set_state(state)

    def set_state(self, state: dict[str, Any]) -> None:
        if "words" not in state:
            self.generator.set_state(_state_of(state))
            return
        spare = state["spare_gaussian"]
        if not 0 <= state["position"] <= _WORDS:
            raise IncompatibleError("the position lies outside the generator's state")
        self.generator.set_state(
            ("MT19937", state["words"], state["position"], spare is not None, spare or 0.0)
        )

    def reseed(self, seed: int) -> None:
        if (kind := self._bit_generator()) is np.random.MT19937:
            self.generator.set_state(("MT19937", twister_words(seed), _WORDS, 0, 0.0))
        else:
            self.generator.set_state(np.random.RandomState(kind(seed)).get_state(legacy=False))

    def _bit_generator(self) -> Any:
        return getattr(np.random, self.generator.get_state(legacy=False)["bit_generator"])


class NumpyBits:
    """A `BitGenerator`. Its seed sequence is part of it, since `spawn` goes on from that."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator

    def state(self) -> Any:
        state = self.generator.state
        fields = _fields_of(state)
        if state["bit_generator"] == "PCG64":
            fields |= {name: number.to_bytes(16, "big") for name, number in state["state"].items()}
        if isinstance(sequence := self.generator.seed_seq, np.random.SeedSequence):
            fields["seed_sequence"] = _fields_of(sequence.state)
        return fields

    def check_state(self, state: dict[str, Any]) -> None:
        NumpyBits(copy.deepcopy(self.generator)).set_state(state)

    def set_state(self, state: dict[str, Any]) -> None:
        fields = _state_of(state)
        if "inc" in fields:
            numbers = {name: int.from_bytes(fields.pop(name), "big") for name in ("state", "inc")}
            fields = {"bit_generator": "PCG64", "has_uint32": 0, "uinteger": 0} | fields
            fields["state"] = numbers
        sequence = self.generator.seed_seq
        if saved := fields.pop("seed_sequence", None):
            sequence = np.random.SeedSequence(**saved)
        self.generator.__setstate__((fields, sequence))

    def reseed(self, seed: int) -> None:
        fresh = type(self.generator)(seed)
        self.generator.__setstate__((fresh.state, fresh.seed_seq))


@dataclasses.dataclass
class Generators(registry.Adapter):
    wrap: Callable[[Any], Any]
    """Gives what the core takes for a generator."""

    def declare(self, thing: Any, entry: _core.Entry, walk: Walk) -> None:
        walk.shared(DeclaredGenerators).add(id(thing))
        entry.generator(self.wrap(thing))

    def is_data(self, thing: Any) -> bool:
        return True

    def checksum(self, thing: Any) -> int:
        return zlib.crc32(repr(self.wrap(thing).state()).encode())


class DeclaredGenerators(set[int]):
    """The ids of a walk's generators."""


def register() -> None:
    # A subclass has a state of its own, or none.
    registry.register(random.Random, Generators(PythonRandom), with_subclasses=False)
    registry.register(np.random.RandomState, Generators(NumpyLegacy))
    registry.register(np.random.BitGenerator, Generators(NumpyBits))
    registry.register(np.random.Generator, Generators(lambda one: NumpyBits(one.bit_generator)))
    _core.register_generator("python_random", PythonRandom(random))
    _core.register_generator("numpy_random", NumpyLegacy(np.random))
    _core.register_library("python", platform.python_version())
    _core.register_library("numpy", np.__version__)
