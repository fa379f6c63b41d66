"""An optimizer's state for one parameter. In its record a tensor is `true`, and has an entry."""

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


def _is_count(name: str, field: object) -> bool:
    """LibTorch counts steps in an integer, and PyTorch in a tensor."""
    is_scalar = type(field) is torch.Tensor and field.dim() == 0
    return name == "step" and is_scalar and float(field).is_integer()  # type: ignore[arg-type]


def _is_entry(field: object) -> bool:
    return isinstance(field, torch.Tensor) and not isinstance(adapter_for(field), Conversion)


class ParameterState:
    def __init__(self, parameter: Any, optimizer: Any, place: Entry, walk: Walk) -> None:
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
            if not _is_count(name, field):
                place = self._place if field.shape == self._parameter.shape else self.aside
                self._walk.declare(field, place[name])

    def load(self, saved: dict[str, Any]) -> dict[str, Any]:
        fields = (saved["state"] or {}).items()
        return {name: self._load_field(name, saved) for name, field in fields if field is not False}

    def _field_record(self, name: str, field: Any) -> object:
        if not isinstance(name, str):
            raise UsageError(f"a parameter's state has the key {name!r}, which is no string")
        if name in self._tensors:
            return int(field) if _is_count(name, field) else True
        return {_FLAG: field} if isinstance(field, bool) else self._others.encode(field, (name,))

    def _layout(self, name: str, field: Any) -> dict[str, Any]:
        """How to make a tensor that is not like its parameter."""
        layout: dict[str, Any] = {}
        is_count = _is_count(name, field)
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
            return torch.tensor(field, dtype=views.dtype_named(layout["type"]), device=device)
        if isinstance(field, dict) and _FLAG in field:
            return field[_FLAG]
        if field is not True:
            return self._walk.decode(field, self._others, self.aside, self._owner, (name,))
        if (stored := place[name].stored_tensor()) is None:
            raise IncompatibleError(f"{place[name].label} is missing")
        dtype, shape = views.dtype_named(stored[0]), stored[1]
        if "split" in layout and dtensors.is_dtensor(parameter):
            tensor = _sharded_zeros(parameter.device_mesh, shape, dtype, layout["split"])
        elif layout.get("own_shape"):
            tensor, place = torch.empty(shape, dtype=dtype, device=device), self.aside
        elif (tensor := self._tensors.get(name)) is not None and tensor.dtype == dtype:
            pass
        elif _is_entry(parameter):
            tensor = torch.zeros_like(parameter, dtype=dtype, device=device, requires_grad=False)
        else:
            tensor = torch.zeros(parameter.shape, dtype=dtype, device=device)
        return self._walk.declare(tensor, place[name])


def _sharded_zeros(mesh: Any, shape: list[int], dtype: torch.dtype, split: list[int | None]) -> Any:
    from torch.distributed.tensor import Replicate, Shard, zeros

    placements = [Replicate() if dimension is None else Shard(dimension) for dimension in split]
    return zeros(shape, dtype=dtype, device_mesh=mesh, placements=placements)
