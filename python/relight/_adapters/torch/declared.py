"""The tensors that a walk has declared, and where."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from ..._core import Entry
from ..._errors import UsageError
from ..._state.walk import Walk, members
from . import devices, dtensors, views


@dataclasses.dataclass
class Declared:
    """One is shared by a walk's adapters. All goes by the ids of tensors, which it keeps alive."""

    optimizers: list[Any] = dataclasses.field(default_factory=list)
    stand_ins: dict[int, torch.Tensor] = dataclasses.field(default_factory=dict)
    """For the lazy parameters of a load: tensors of the shapes that they will get."""
    _tensors: dict[int, torch.Tensor] = dataclasses.field(default_factory=dict)
    _dicts: list[tuple[Mapping[str, torch.Tensor], Entry]] = dataclasses.field(default_factory=list)
    """Their tensors are entered only when someone asks for a place, which few walks do."""
    _places: dict[int, list[Entry]] = dataclasses.field(default_factory=dict)
    _overwritten: list[torch.Tensor] = dataclasses.field(default_factory=list)
    _trained: set[int] | None = None
    _gpus: set[torch.device] = dataclasses.field(default_factory=set)

    def note(self, tensor: torch.Tensor, entry: Entry, walk: Walk) -> Entry:
        """Returns the entry to declare it at."""
        self.name(tensor, entry)
        if entry.loading:
            self.note_overwritten(entry, tensor)
            return entry
        return entry.steady() if id(tensor) in self._steady(walk) else entry

    def note_all(
        self, tensors: Mapping[str, torch.Tensor], entry: Entry, walk: Walk
    ) -> Iterator[tuple[torch.Tensor, Entry]]:
        """The same for each of a dict."""
        self._dicts.append((dict(tensors), entry))
        if entry.loading:
            self.note_overwritten(entry, *tensors.values())
        steady = () if entry.loading else self._steady(walk)
        for key, tensor in tensors.items():
            yield tensor, entry[key].steady() if id(tensor) in steady else entry[key]

    def _steady(self, walk: Walk) -> set[int]:
        """Any other parameter, as of an averaged model, may change unseen and at any time."""
        if self._trained is None:
            self._trained = _trained_in(walk.tracked)
        return self._trained

    def tensors(self) -> Iterator[torch.Tensor]:
        """A tensor with several names may come several times."""
        yield from self._tensors.values()
        for tensors, _ in self._dicts:
            yield from tensors.values()

    def name(self, tensor: torch.Tensor, entry: Entry) -> None:
        self._tensors[id(tensor)] = tensor
        self._places.setdefault(id(tensor), []).append(entry)

    def note_overwritten(self, entry: Entry, *tensors: torch.Tensor) -> None:
        """So that autograd refuses a graph that was built from the old values."""
        if not self._overwritten:
            overwritten = self._overwritten
            entry.on_loaded(lambda: torch.autograd.graph.increment_version(overwritten))
        self._overwritten.extend(tensors)

    def declare_gpus(self, tensors: Iterable[Any], entry: Entry) -> None:
        """By one tensor on each, since the state's GPUs are those whose generators it has."""
        for held in tensors:
            tensor = held._local_tensor if dtensors.is_dtensor(held) else held
            is_new = devices.is_driven(tensor) and tensor.device not in self._gpus
            if is_new and views.is_addressable(tensor):
                self._gpus.add(tensor.device)
                entry[str(tensor.device)].tensor(views.direct_view(tensor))

    def places_of(self, parameter: torch.Tensor) -> list[Entry]:
        return self._all_places().get(id(parameter), [])

    def _all_places(self) -> dict[int, list[Entry]]:
        while self._dicts:
            tensors, entry = self._dicts.pop(0)
            for key, tensor in tensors.items():
                self.name(tensor, entry[key])
        return self._places

    def place_of(self, parameter: torch.Tensor) -> Entry | None:
        """The least of a tied weight's names, as in C++."""
        places = self.places_of(parameter)
        if len(places) == 1:
            return places[0]
        return min(places, key=lambda at: at.label.encode(errors="surrogatepass"), default=None)

    def by_label(self) -> dict[str, torch.Tensor]:
        known = self._all_places()
        return {at.label: self._tensors[key] for key, places in known.items() for at in places}

    def place_beside(self, entry: Entry, parameter: torch.Tensor) -> Entry:
        """For state that goes with a parameter: named after it, and sharded as it is."""
        if own := self.place_of(parameter):
            return entry[own.label].per_rank() if own.placement == "per_rank" else entry[own.label]
        if views.is_addressable(parameter) and (
            place := entry.beside(views.direct_view(parameter))
        ):
            return place
        raise UsageError(
            f"a parameter of shape {list(parameter.shape)} has no name: track the module or tensor "
            "that it is, or is a slice of"
        )


def _trained_in(tracked: Iterable[object]) -> set[int]:
    return {
        id(tensor)
        for optimizer in members(tracked, torch.optim.Optimizer, depth=2)
        for group in getattr(optimizer, "param_groups", ())
        for parameter in group["params"]
        if not torch.nn.parameter.is_lazy(parameter)
        for tensor in (parameter, parameter._base)
    }
