"""The adapter of tensors, which picks a way to store each by its kind."""

from collections.abc import Mapping
from typing import Any

import torch

from ... import _core
from ..._core import Entry
from ..._errors import UsageError
from ..._state import registry
from ..._state.walk import Walk
from . import composites, devices, dtensors, views
from .declared import Declared


class Tensors(registry.ArrayAdapter):
    """For those whose values the core can reach where they lie."""

    names_its_errors = True

    def choose(self, thing: torch.Tensor) -> registry.Adapter:
        if views.is_addressable(thing):
            return self
        if dtensors.is_dtensor(thing):
            return _SHARDED
        return composites.conversion_for(thing) or _THROUGH_HOST

    def kind_of(self, thing: torch.Tensor) -> str:
        return "tensor" if thing.is_cpu else f"tensor:{thing.device.type}"

    def declare(self, thing: torch.Tensor, entry: Entry, walk: Walk) -> None:
        if walk.generators_only:
            walk.shared(Declared).declare_gpus([thing], entry)
        else:
            walk.shared(Declared).note(thing, entry, walk).tensor(views.direct_view(thing))

    def declare_all(self, things: Mapping[str, Any], entry: Entry, walk: Walk) -> None:
        if walk.generators_only or self is not PLAIN:
            super().declare_all(things, entry, walk)
            return
        for tensor, place in walk.shared(Declared).note_all(things, entry, walk):
            place.tensor(views.direct_view(tensor))

    def is_data(self, thing: torch.Tensor) -> bool:
        return views.is_data(thing)

    def checksum(self, thing: torch.Tensor) -> int:
        return views.checksum(thing)

    def view_of(self, thing: torch.Tensor, entry: Entry, walk: Walk) -> "_core.View":
        if entry.loading:
            walk.shared(Declared).note_overwritten(entry, thing)
        return views.view_of(thing, entry)

    def fits(self, thing: torch.Tensor, dtype: str, shape: list[int]) -> bool:
        is_alike = views.DTYPE_NAMES[thing.dtype] == dtype and list(thing.shape) == shape
        return is_alike and not thing.is_meta

    def allocate(self, dtype: str, shape: list[int], kind: str | None, like: Any = None) -> Any:
        if like is not None and self.fits(like, dtype, shape) and views.is_addressable(like):
            return torch.empty_like(like, requires_grad=False)
        accelerator = torch.accelerator.current_accelerator()
        is_back = accelerator and kind == f"tensor:{accelerator.type}"
        device = accelerator if is_back and torch.accelerator.is_available() else "cpu"
        if like is not None and not like.is_meta:
            device = like.device
        elif isinstance(device, torch.device) and device.type == "cuda":
            device = torch.device("cuda", devices.gpu_in_use())
        return torch.empty(shape, dtype=views.dtype_named(dtype), device=device)

    def copy(self, source: torch.Tensor, target: torch.Tensor) -> None:
        target.detach().copy_(source)

    def memory_of(self, thing: torch.Tensor) -> tuple[object, int]:
        return thing.untyped_storage(), thing.data_ptr()

    def is_parameter(self, thing: torch.Tensor) -> bool:
        return isinstance(thing, torch.nn.Parameter) or (thing.requires_grad and thing.is_leaf)


class _TensorsThroughHost(Tensors):
    names_its_errors = False

    def declare(self, thing: torch.Tensor, entry: Entry, walk: Walk) -> None:
        if walk.generators_only:
            return
        if torch.nn.parameter.is_lazy(thing):
            raise UsageError("the lazy parameter has no shape yet; track its module")
        entry = walk.shared(Declared).note(thing, entry, walk)
        entry.tensor(views.view_of(thing, entry))

    def fits(self, thing: torch.Tensor, dtype: str, shape: list[int]) -> bool:
        return torch.nn.parameter.is_lazy(thing) or super().fits(thing, dtype, shape)

    def memory_of(self, thing: torch.Tensor) -> tuple[object, int]:
        return thing, id(thing)


class _DTensors(registry.Adapter):
    def kind_of(self, thing: Any) -> str:
        return "shard"

    def declare(self, thing: Any, entry: Entry, walk: Walk) -> None:
        if walk.generators_only:
            walk.shared(Declared).declare_gpus([thing], entry)
        else:
            dtensors.declare(thing, walk.shared(Declared).note(thing, entry, walk))


PLAIN, _THROUGH_HOST, _SHARDED = Tensors(), _TensorsThroughHost(), _DTensors()


def register() -> None:
    registry.arrays["tensor"] = PLAIN
    registry.register(torch.Tensor, PLAIN)
    registry.conversions.update({one.name: one for one in composites.CONVERSIONS})
