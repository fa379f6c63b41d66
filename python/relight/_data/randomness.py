"""The generators that fetching draws from."""

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from .._adapters.generators import Generators, NumpyLegacy, PythonRandom
from .._adapters.torch.process import TorchGenerator
from .._state.registry import adapter_for

T = TypeVar("T")
States = dict[str, Any]
"""Of generators, by their paths, as plain data."""

GLOBAL: dict[str, Any] = {
    "random": PythonRandom(random),
    "numpy": NumpyLegacy(np.random),
    "torch": TorchGenerator(torch.default_generator),
}


def own_generators(found: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Those among some things that are not global, in the form that `GLOBAL` has."""
    return {
        path: adapter.wrap(thing)
        for path, thing in found
        if isinstance(adapter := adapter_for(thing), Generators)
        and thing is not torch.default_generator
        and thing is not np.random.mtrand._rand
    }


def states_of(generators: dict[str, Any]) -> States:
    return {path: generator.state() for path, generator in generators.items()}


def set_states(generators: dict[str, Any], states: States) -> None:
    for path in generators.keys() & states.keys():
        generators[path].set_state(states[path])


def reseed_global(seed: int) -> None:
    random.seed(seed)
    # With the same words, NumPy would draw the very numbers that `random` does.
    np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])
    GLOBAL["torch"].reseed(seed)


@contextlib.contextmanager
def leaving_no_trace() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


class Continuation:
    """Runs calls with the global generators as the call before left them.

    What the program draws between two calls then makes no difference to them, so that they can be
    replayed without it. A generator that only one side uses goes on as it would have anyway.
    """

    def __init__(self) -> None:
        self._own: States = {}

    def __call__(self, work: Callable[..., T], *arguments: Any) -> T:
        programs = {
            path: state
            for path, state in states_of(GLOBAL).items()
            if self._own.get(path, state) != state
        }
        set_states(GLOBAL, {path: self._own[path] for path in programs})
        try:
            return work(*arguments)
        finally:
            self._own = states_of(GLOBAL)
            set_states(GLOBAL, programs)
