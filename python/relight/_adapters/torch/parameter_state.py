"""An optimizer's state for one parameter. In its record a tensor is `true`, and has an entry."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from ..._core import Entry
from ..._errors import IncompatibleError, UsageError
from ..._state.encoder import Encoder, Rule
from ..._state.registry import Conversion, adapter_for
from ..._state.walk import Walk
from . import dtensors, views
from .declared import Declared

_FLAG = "py:bool"


class Counts:
    """The parameters' steps. LibTorch counts them in integers, and PyTorch in tensors."""

    def __init__(self, optimizer: Any) -> None:
        alike = defaultdict(list)
        for state in optimizer.state.values():
            step = state.get("step") if isinstance(state, Mapping) else None
            if type(step) is torch.Tensor and step.dim() == 0:
                alike[step.device, step.dtype].append(step)
        # Fused and capturable optimizers keep them on the GPU, where each read is a wait.
        self._numbers = {
            id(step): int(number)
            for steps in alike.values()
            for step, number in zip(steps, torch.stack(steps).tolist(), strict=True)
            if float(number).is_integer()
        }

    def of(self, name: str, field: object) -> int | None:
        return self._numbers.get(id(field)) if name == "step" else None


class _Refilled(set[int]):
    """The addresses of the optimizers' own tensors that a load fills in place."""


def _is_entry(field: object) -> bool:
    return isinstance(field, torch.Tensor) and not isinstance(adapter_for(field), Conversion)


class ParameterState:
    def __init__(
        self, parameter: Any, optimizer: Any, counts: Counts, place: Entry, walk: Walk
    ) -> None:
        self._counts = counts
        self._parameter = walk.shared(Declared).stand_ins.get(id(parameter), parameter)
        self._state: dict[str, Any] = optimizer.state.get(parameter, {})
        self._owner, self._place, self._walk = type(optimizer), place, walk
        self._tensors = {name: field for name, field in self._state.items() if _is_entry(field)}
        self._others = Encoder(Rule.OWN)
        # Only tensors of the parameter's shape are sharded as it is.
        self.aside = place.per_rank() if place.placement == "sharded" else place

    def record(self) -> dict[str, Any]:
        fields = {name: self._field_record(name, field) for name, field in self._state.items()}
        layouts = {name: self._layout(name, field) for name, field in self._tensors.items()}
        layouts = {name: layout for name, layout in layouts.items() if layout}
        return {"state": fields or None} | ({"layouts": layouts} if layouts else {})

    def declare_tensors(self) -> None:
        self._walk.declare_parts(self._others, self.aside)
        for name, field in self._tensors.items():
            if self._counts.of(name, field) is None:
                place = self._place if field.shape == self._parameter.shape else self.aside
                self._walk.declare(field, place[name])

    def load(self, saved: dict[str, Any]) -> dict[str, Any]:
        fields = (saved["state"] or {}).items()
        return {name: self._load_field(name, saved) for name, field in fields if field is not False}

    def _field_record(self, name: str, field: Any) -> object:
        if not isinstance(name, str):
            raise UsageError(f"a parameter's state has the key {name!r}, which is no string")
        if name in self._tensors:
            return True if (count := self._counts.of(name, field)) is None else count
        return {_FLAG: field} if isinstance(field, bool) else self._others.encode(field, (name,))

    def _layout(self, name: str, field: Any) -> dict[str, Any]:
        """How to make a tensor that is not like its parameter."""
        layout: dict[str, Any] = {}
        is_count = self._counts.of(name, field) is not None
        if field.is_cpu and (not self._parameter.is_cpu or is_count):
            layout["on_host"] = True
        if is_count:
            layout["type"] = views.DTYPE_NAMES[field.dtype]
        elif field.shape != self._parameter.shape:
            layout["own_shape"] = True
            if dtensors.is_dtensor(field):
                layout["split"] = [getattr(cut, "dim", None) for cut in field.placements]
        return layout

    def _load_field(self, name: str, saved: Any) -> object:
        parameter, place = self._parameter, self._place
        field, layout = saved["state"][name], saved.get("layouts", {}).get(name, {})
        # Such an optimizer keeps even its step beside the parameter, wherever that was before.
        is_on_device = saved["options"].get("fused") or saved["options"].get("capturable")
        device = "cpu" if layout.get("on_host") and not is_on_device else parameter.device
        if "type" in layout:
            return self._load_count(name, field, views.dtype_named(layout["type"]), device)
        if isinstance(field, dict) and _FLAG in field:
            return field[_FLAG]
        if field is not True:
            return self._walk.decode(field, self._others, self.aside, self._owner, (name,))
        if (stored := place[name].stored_tensor()) is None:
            raise IncompatibleError(f"{place[name].label} is missing")
        dtype, shape = self._type_for(stored[0]), stored[1]
        if "split" in layout and dtensors.is_dtensor(parameter):
            tensor = _sharded(self._tensors.get(name), parameter, shape, dtype, layout["split"])
        elif layout.get("own_shape"):
            tensor, place = self._to_refill(name, shape, dtype, device), self.aside
            tensor = torch.empty(shape, dtype=dtype, device=device) if tensor is None else tensor
        elif (tensor := self._tensors.get(name)) is not None and tensor.dtype == dtype:
            pass
        elif _is_entry(parameter):
            tensor = torch.zeros_like(parameter, dtype=dtype, device=device, requires_grad=False)
        else:
            tensor = torch.zeros(parameter.shape, dtype=dtype, device=device)
        return self._walk.declare(tensor, place[name])

    def _type_for(self, stored: str) -> torch.dtype:
        """State that had its parameter's type follows it when the load converts that."""
        parameter = self._parameter
        own = self._place.lenient_about_dtypes and self._walk.shared(Declared).place_of(parameter)
        was = own.stored_tensor() if own else None
        return parameter.dtype if was and was[0] == stored else views.dtype_named(stored)

    def _load_count(self, name: str, count: int, dtype: torch.dtype, device: Any) -> Any:
        if (live := self._to_refill(name, [], dtype, device)) is None:
            return torch.full([], count, dtype=dtype, device=device)
        self._place.on_loaded(functools.partial(live.detach().fill_, count))
        return live

    def _to_refill(self, name: str, shape: list[int], dtype: torch.dtype, device: Any) -> Any:
        """The live tensor, if it can take the file's: a captured graph may point to it."""
        live, taken = self._tensors.get(name), self._walk.shared(_Refilled)
        if (
            live is None
            or not (views.is_data(live) and live.is_contiguous() and not live.is_inference())
            or (list(live.shape), live.dtype, live.device) != (shape, dtype, torch.device(device))
            or live.data_ptr() in taken
        ):
            return None
        taken.add(live.data_ptr())
        return live


def _sharded(
    live: Any, parameter: Any, shape: list[int], dtype: torch.dtype, split: list[int | None]
) -> Any:
    from torch.distributed.tensor import Replicate, Shard, zeros

    cuts = [Replicate() if dimension is None else Shard(dimension) for dimension in split]
    wanted = (shape, dtype, cuts)
    if (
        dtensors.is_dtensor(live)
        and (list(live.shape), live.dtype, list(live.placements)) == wanted
    ):
        return live
    return zeros(shape, dtype=dtype, device_mesh=parameter.device_mesh, placements=cuts)
