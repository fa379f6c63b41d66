"""PyTorch's part of a walk."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from .. import _core
from .._core import Entry
from .._errors import UsageError
from .._wrappers import PerRank, Renamed
from . import devices, dtensors, modules, optimizers, tensors
from .process import TorchGenerator

if TYPE_CHECKING:
    from .._walk import Walk


class TorchWalk:
    def __init__(self, walk: "Walk") -> None:
        self.walk = walk
        self._places: dict[int, list[Entry]] = {}
        """Where each tensor has been declared, by its id."""
        self._declared: list[torch.Tensor] = []
        self._filled: set[int] = set()
        self._gpus: set[torch.device] = set()

    @staticmethod
    def is_tensor(thing: object) -> bool:
        return isinstance(thing, torch.Tensor)

    @staticmethod
    def is_plain_tensor(thing: object) -> bool:
        return isinstance(thing, torch.Tensor) and not dtensors.is_dtensor(thing)

    @staticmethod
    def is_parameter(thing: object) -> bool:
        return isinstance(thing, torch.Tensor) and thing.requires_grad and thing.is_leaf

    def kind_of_part(self, thing: object) -> str | None:
        if not isinstance(thing, torch.Tensor):
            return "object" if isinstance(thing, torch.Generator) else None
        if dtensors.is_dtensor(thing):
            return "shard"
        return "tensor" if thing.is_cpu else f"tensor:{thing.device.type}"

    def declare(self, thing: Any, entry: Entry) -> bool:
        """False if it is not PyTorch's to declare."""
        if isinstance(thing, torch.Generator):
            entry.generator(TorchGenerator(thing))
        elif not isinstance(
            thing, torch.Tensor | torch.nn.Module | Renamed | torch.optim.Optimizer
        ):
            return False
        elif self.walk.generators_only:
            self._declare_gpus(thing.module if isinstance(thing, Renamed) else thing, entry)
        elif isinstance(thing, torch.Tensor):
            self._declare_tensor(thing, entry)
        elif isinstance(thing, torch.optim.Optimizer):
            optimizers.declare(thing, entry, self)
        else:
            modules.declare(thing, entry, self.walk)
        return True

    def declare_if_simple(self, thing: object, entry: Entry) -> bool:
        if not isinstance(thing, torch.Tensor) or not tensors.is_addressable(thing):
            return False
        if self.walk.generators_only:
            self._declare_gpus(thing, entry)
        else:
            self._note(thing, entry).tensor(tensors.direct_view(thing))
        return True

    def _declare_gpus(self, thing: Any, entry: Entry) -> None:
        """By one tensor on each, since the state's GPUs are those whose generators it has."""
        all_held: Any = thing.parameters() if isinstance(thing, torch.nn.Module) else [thing]
        for held in all_held:
            tensor = held._local_tensor if dtensors.is_dtensor(held) else held
            is_on_gpu = isinstance(tensor, torch.Tensor) and devices.is_driven(tensor)
            if is_on_gpu and tensor.device not in self._gpus and tensors.is_addressable(tensor):
                self._gpus.add(tensor.device)
                entry[str(tensor.device)].tensor(tensors.direct_view(tensor))

    def view_of(self, tensor: torch.Tensor, entry: Entry) -> "_core.View":
        self._declared.append(tensor)
        return tensors.view_of(tensor, entry)

    def _declare_tensor(self, tensor: torch.Tensor, entry: Entry) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            raise UsageError("the lazy module has no shape yet; run it once first")
        entry = self._note(tensor, entry)
        if dtensors.is_dtensor(tensor):
            dtensors.declare(tensor, entry)
        else:
            entry.tensor(tensors.view_of(tensor, entry))

    def _note(self, tensor: torch.Tensor, entry: Entry) -> Entry:
        self._declared.append(tensor)
        self._places.setdefault(id(tensor), []).append(entry)
        return entry.steady() if id(tensor) in self._trained else entry

    @functools.cached_property
    def _trained(self) -> set[int]:
        """Any other parameter, as of an averaged model, may change unseen and at any time."""
        return {
            id(tensor)
            for optimizer in self._optimizers_in(self.walk.tracked)
            for group in optimizer.param_groups
            for parameter in group["params"]
            for tensor in (parameter, parameter._base)
        }

    def _optimizers_in(self, things: Iterable[Any]) -> Iterable[torch.optim.Optimizer]:
        for thing in things:
            if isinstance(thing, torch.optim.Optimizer):
                yield thing
            elif isinstance(thing, PerRank):
                yield from self._optimizers_in([thing.state])
            elif isinstance(thing, dict | list | tuple):
                items = thing.values() if isinstance(thing, dict) else thing
                yield from (item for item in items if isinstance(item, torch.optim.Optimizer))

    def places_of(self, parameter: torch.Tensor) -> list[Entry]:
        return self._places.get(id(parameter), [])

    def place_of(self, parameter: torch.Tensor) -> Entry | None:
        """The least of a tied weight's names, as in C++."""
        places = self.places_of(parameter)
        return min(places, key=lambda at: at.label.encode(errors="surrogatepass"), default=None)

    def place_beside(self, entry: Entry, parameter: torch.Tensor) -> Entry:
        """For state that goes with a parameter: named after it, and sharded as it is."""
        if own := self.place_of(parameter):
            return entry[own.label].per_rank() if own.placement == "per_rank" else entry[own.label]
        if tensors.is_addressable(parameter) and (
            place := entry.beside(tensors.direct_view(parameter))
        ):
            return place
        raise UsageError(
            f"a parameter of shape {list(parameter.shape)} has no name: track the module or tensor "
            "that it is, or is a slice of"
        )

    def fits(self, live: Any, dtype: str, shape: list[int]) -> bool:
        """Whether a state_dict's tensor can be filled. It may stand for several that differ."""
        if dtensors.is_dtensor(live):
            return True  # no other could take its place, so a mismatch is an error
        if not isinstance(live, torch.Tensor) or live.is_meta or live.data_ptr() in self._filled:
            return False
        self._filled.add(live.data_ptr())
        return tensors.DTYPE_NAMES[live.dtype] == dtype and list(live.shape) == shape

    @staticmethod
    def allocate(dtype: str, shape: list[int], kind: str | None) -> torch.Tensor:
        """On the kind of device that it was saved from, if there is one."""
        accelerator = torch.accelerator.current_accelerator()
        is_back = accelerator and kind == f"tensor:{accelerator.type}"
        device = accelerator if is_back and torch.accelerator.is_available() else "cpu"
        return torch.empty(shape, dtype=tensors.dtype_named(dtype), device=device)

    def note_overwritten(self) -> None:
        """So that autograd refuses a graph that was built from the old values."""
        torch.autograd.graph.increment_version(self._declared)
        self._declared.clear()
