"""What another library's loader keeps from epoch to epoch: generators, counters, shuffled lists."""

import contextlib
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

from .._state.fingerprints import SCALARS
from .inspection import attributes_in, is_generator
from .packing import UnstorableError, pack, unpack
from .randomness import GLOBAL, States, own_generators, set_states, states_of

_MOST_OF_SAMPLERS = 32 << 20
_MOST_OF_DATASETS = 1 << 20
"""In bytes. A larger attribute is taken for the data itself."""
_COUNTERS = ("epoch", "_epoch", "iteration")


class Memory(NamedTuple):
    generators: States
    attributes: dict[str, bytes]
    """Those that have changed since the loader was wrapped, and the seeds."""

    def only(self, is_kept: Callable[[str], bool]) -> "Memory":
        generators, attributes = ({k: v for k, v in part.items() if is_kept(k)} for part in self)
        return Memory(generators, attributes)


def is_counter(path: str) -> bool:
    return path.rpartition(".")[2] in _COUNTERS


def is_seed(path: str) -> bool:
    return "seed" in path.rpartition(".")[2]


def is_of_order(path: str) -> bool:
    """As opposed to what fetching uses."""
    return not path.startswith(("dataset", "collate_fn"))


class _Owner:
    """An object whose attributes are set back. With `most_bytes` 0, only its scalars are."""

    def __init__(self, path: str, thing: object, most_bytes: int, others: set[int]) -> None:
        self._prefix, self._thing, self._most, self._others = path + ".", thing, most_bytes, others
        self._first = self._take()

    def _take(self) -> dict[str, bytes | int]:
        """The id stands for what cannot be stored."""
        taken: dict[str, bytes | int] = {}
        for name, one in vars(self._thing).items():
            if type(one) in SCALARS:
                taken[name] = pack(one)
            elif self._most and id(one) not in self._others:
                taken[name] = id(one)
                with contextlib.suppress(UnstorableError):
                    taken[name] = pack(one, self._most)
        return taken

    def changes(self) -> dict[str, bytes]:
        now = self._take()
        changed = {name: one for name, one in now.items() if one != self._first.get(name)}
        # A flag such as `is_open` must not come back without the file that it speaks of.
        if not all(isinstance(one, bytes) for one in changed.values()):
            changed = {name: one for name, one in changed.items() if name in _COUNTERS}
        changed |= {name: one for name, one in now.items() if is_seed(name)}
        return {self._prefix + name: one for name, one in changed.items() if isinstance(one, bytes)}

    def restore(self, attributes: dict[str, bytes]) -> None:
        now = self._take()
        is_plain = all(type(one) is bytes or one == self._first.get(k) for k, one in now.items())
        wanted = self._first.copy() if is_plain else {}
        for path, packed in attributes.items():
            name = path.removeprefix(self._prefix)
            if name != path and "." not in name:
                wanted[name] = packed
        for name, one in wanted.items():
            if isinstance(one, bytes) and one != now.get(name):
                attributes_now = vars(self._thing)
                attributes_now[name] = _in_place(attributes_now.get(name), unpack(one))


def _in_place(live: Any, loaded: Any) -> Any:
    """Others may hold the live one too, as workers do a tensor in shared memory."""
    if type(live) is not type(loaded):
        return loaded
    if isinstance(live, np.ndarray | torch.Tensor) and live.shape == loaded.shape:
        live[...] = loaded
    elif isinstance(live, list):
        live[:] = loaded
    elif is_generator(live):
        set_states(own_generators([("", live)]), states_of(own_generators([("", loaded)])))
    else:
        return loaded
    return live


class LoaderMemory:
    def __init__(self, loader: Any, base: Any, sampler: object) -> None:
        """`base` is the PyTorch loader in it, if it has one. `sampler` is that one's innermost."""
        fetching, ordering = {"dataset": loader}, {}
        if base is not None:
            fetching = {"dataset": base.dataset, "collate_fn": base.collate_fn}
            ordering = {"sampler": sampler, "batch_sampler": base._index_sampler}
            ordering["generator"] = base.generator
        found = dict(attributes_in(fetching))
        # The samplers come first, since the other roots lead to them by paths that vary.
        for path, root in ordering.items():
            found |= dict(attributes_in({path: root}, without=list(found.values())))
        self._generators = GLOBAL | own_generators(found.items())
        self._fetching = {k: one for k, one in self._generators.items() if not is_of_order(k)}
        self.inner_loaders = [one for one in found.values() if isinstance(one, data.DataLoader)]

        # A dataset with an index is a function of that, and its attributes are caches.
        is_stream = base is None or isinstance(base.dataset, data.IterableDataset)
        owners = {
            path: one
            for path, one in found.items()
            if _has_attributes(one)
            and (is_of_order(path) or (is_stream and path.startswith("dataset")))
        }
        others = {id(one) for one in found.values() if _has_attributes(one) or is_generator(one)}
        others |= set(map(id, fetching.values()))
        self._owners = [
            _Owner(path, one, _MOST_OF_SAMPLERS if is_of_order(path) else _MOST_OF_DATASETS, others)
            for path, one in owners.items()
        ]
        if base is not None and base is not loader:
            self._owners.append(_Owner("loader", loader, 0, others))

    def take(self) -> Memory:
        attributes: dict[str, bytes] = {}
        for owner in self._owners:
            attributes |= owner.changes()
        return Memory(states_of(self._generators), attributes)

    def restore(self, memory: Memory) -> None:
        self.set_generators(memory.generators)
        for owner in self._owners:
            owner.restore(memory.attributes)

    def fetching_generators(self) -> States:
        """The global ones, and those of the dataset."""
        return states_of(GLOBAL | self._fetching)

    def set_generators(self, states: States) -> None:
        set_states(self._generators, states)


def _has_attributes(thing: object) -> bool:
    kinds = type | types.ModuleType | types.FunctionType | types.MethodType
    if isinstance(thing, kinds | torch.Tensor | data.DataLoader) or is_generator(thing):
        return False
    return hasattr(thing, "__dict__")
