"""Optimizers, by the names of their parameters, in the form that the C++ front end has.

Each parameter gets a record of the algorithm, its group's options and its state, in which a tensor
stands as `true` and has an entry of its own.
"""

from typing import TYPE_CHECKING, Any

import torch

from .._core import Entry
from .._errors import IncompatibleError, UsageError
from .._values import Encoder
from .._walk import TREE
from . import dtensors, positions, tensors

if TYPE_CHECKING:
    from .objects import TorchWalk

_NO_OPTIONS = ("params", "param_names")
_FLAG = "py:bool"


def declare(optimizer: torch.optim.Optimizer, entry: Entry, walk: "TorchWalk") -> None:
    if _speaks_for_itself(optimizer) or entry.is_stored() or entry[TREE].is_stored():
        loaded = walk.walk.declare_state_dict(optimizer, entry, has_more=True)
        entry.declare_last(lambda: positions.declare(optimizer, loaded, entry, walk))
    else:
        entry.declare_last(lambda: _Declaration(optimizer, walk).declare(entry.steady()))


def _speaks_for_itself(optimizer: torch.optim.Optimizer) -> bool:
    """Whether it may hold more than groups, and state for each parameter."""
    return (
        type(optimizer).state_dict is not torch.optim.Optimizer.state_dict
        or bool(optimizer._optimizer_state_dict_pre_hooks)
        or bool(optimizer._optimizer_state_dict_post_hooks)
        or not all(isinstance(key, torch.Tensor) for key in optimizer.state)
    )


def _watches_loads(optimizer: torch.optim.Optimizer) -> bool:
    return (
        type(optimizer).load_state_dict is not torch.optim.Optimizer.load_state_dict
        or bool(optimizer._optimizer_load_state_dict_pre_hooks)
        or bool(optimizer._optimizer_load_state_dict_post_hooks)
    )


def _is_count(name: str, field: object) -> bool:
    """LibTorch counts steps in an integer, and PyTorch in a tensor."""
    is_scalar = type(field) is torch.Tensor and field.dim() == 0
    return name == "step" and is_scalar and float(field).is_integer()  # type: ignore[arg-type]


class _Declaration:
    def __init__(self, optimizer: torch.optim.Optimizer, walk: "TorchWalk") -> None:
        self.optimizer, self.torch, self.walk = optimizer, walk, walk.walk
        self.states: dict[torch.Tensor, dict[str, Any]] = {}
        self.options: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def declare(self, entry: Entry) -> None:
        for group in self.optimizer.param_groups:
            stored_options = None
            for parameter in dict.fromkeys(group["params"]):
                if parameter.numel() == 0:
                    continue
                place = self.torch.place_beside(entry, parameter)
                stored = self._declare_parameter(parameter, group, place)
                if stored is not None and stored_options not in (None, stored):
                    raise IncompatibleError(
                        f"{place.label} was saved with other options than the parameters that "
                        "share its group now"
                    )
                stored_options = stored_options or stored
        entry.on_loaded(self._apply)

    def _apply(self) -> None:
        """Not by `load_state_dict`, which would round the moments to the parameter's type."""
        # Last comes a group's first, whose tensors are the live ones.
        for group, options in reversed(self.options):
            group.update(options)
        for parameter, state in self.states.items():
            self.optimizer.state.pop(parameter, None)
            if state:
                self.optimizer.state[parameter] = state
        # There an optimizer brings older states up to date, and makes tensors of LibTorch's steps.
        self.optimizer.__setstate__(
            {"state": self.optimizer.state, "param_groups": self.optimizer.param_groups}
        )
        if _watches_loads(self.optimizer):
            self.optimizer.load_state_dict(self.optimizer.state_dict())

    def _declare_parameter(
        self, parameter: torch.Tensor, group: dict[str, Any], place: Entry
    ) -> dict[str, Any] | None:
        """Returns the options that the file has for it."""
        options, others = (
            Encoder(self.walk.kind_of_part, ("options",)),
            Encoder(self.walk.kind_of_part),
        )
        state = self.optimizer.state.get(parameter, {})
        record = {
            "algorithm": type(self.optimizer).__name__,
            "options": {
                name: options.encode(list(option) if name == "betas" else option, (name,))
                for name, option in group.items()
                if name not in _NO_OPTIONS
            },
            "state": {name: _field_record(name, field, others) for name, field in state.items()}
            or None,
        }
        if layouts := _layouts(state, parameter):
            record["layouts"] = layouts
        # Only tensors of the parameter's shape are sharded as it is.
        aside = place.per_rank() if place.placement == "sharded" else place
        if not (stored := place.exchange(record)):
            self.walk.declare_parts(options, aside)
            self.walk.declare_parts(others, aside)
            for name, field in state.items():
                if isinstance(field, torch.Tensor) and not _is_count(name, field):
                    self.walk.declare_item(
                        field, (place if field.shape == parameter.shape else aside)[name]
                    )
            return None

        saved = stored[0]
        if saved["algorithm"] != record["algorithm"]:
            raise IncompatibleError(
                f"saved by {saved['algorithm']!r}, and this is {record['algorithm']}"
            )
        loaded = self.walk.decode(saved["options"], options, aside, is_state_dict=True)
        if isinstance(group.get("betas"), tuple) and "betas" in loaded:
            loaded["betas"] = tuple(loaded["betas"])
        self.options.append((group, loaded))
        self.states[parameter] = {
            name: self._load_field(parameter, name, saved, others, place, aside)
            for name, field in (saved["state"] or {}).items()
            if field is not False
        }
        return saved["options"]  # type: ignore[no-any-return]

    def _load_field(
        self, parameter: Any, name: str, saved: Any, others: Encoder, place: Entry, aside: Entry
    ) -> object:
        field, layout = saved["state"][name], saved.get("layouts", {}).get(name, {})
        # Such an optimizer keeps even its step beside the parameter, wherever that was before.
        is_on_device = saved["options"].get("fused") or saved["options"].get("capturable")
        device = "cpu" if layout.get("on_host") and not is_on_device else parameter.device
        if "type" in layout:
            return torch.tensor(field, dtype=tensors.dtype_named(layout["type"]), device=device)
        if isinstance(field, dict) and _FLAG in field:
            return field[_FLAG]
        if field is not True:
            return self.walk.decode(field, others, aside, is_state_dict=True)
        if (stored := place[name].stored_tensor()) is None:
            raise IncompatibleError(f"{place[name].label} is missing")
        dtype, shape = tensors.dtype_named(stored[0]), stored[1]
        if "split" in layout and dtensors.is_dtensor(parameter):
            tensor = _sharded_zeros(parameter.device_mesh, shape, dtype, layout["split"])
        elif layout.get("own_shape"):
            tensor, place = torch.empty(shape, dtype=dtype, device=device), aside
        else:
            tensor = self.optimizer.state.get(parameter, {}).get(name)
            if not isinstance(tensor, torch.Tensor) or tensor.dtype != dtype:
                tensor = torch.zeros_like(
                    parameter, dtype=dtype, device=device, requires_grad=False
                )
        return self.walk.declare_item(tensor, place[name])


def _field_record(name: str, field: Any, others: Encoder) -> object:
    if not isinstance(name, str):
        raise UsageError(f"a parameter's state has the key {name!r}, which is no string")
    if isinstance(field, torch.Tensor):
        return int(field) if _is_count(name, field) else True
    return {_FLAG: field} if isinstance(field, bool) else others.encode(field, (name,))


def _layouts(state: dict[str, Any], parameter: Any) -> dict[str, dict[str, Any]]:
    """How to make the tensors that are not like their parameter."""
    layouts = {}
    for name, field in state.items():
        if not isinstance(field, torch.Tensor):
            continue
        layout: dict[str, Any] = {}
        if field.is_cpu and (not parameter.is_cpu or _is_count(name, field)):
            layout["on_host"] = True
        if _is_count(name, field):
            layout["type"] = tensors.DTYPE_NAMES[field.dtype]
        elif field.shape != parameter.shape:
            layout["own_shape"] = True
            if dtensors.is_dtensor(field):
                layout["split"] = [getattr(cut, "dim", None) for cut in field.placements]  # type: ignore[attr-defined]
        if layout:
            layouts[name] = layout
    return layouts


def _sharded_zeros(mesh: Any, shape: list[int], dtype: torch.dtype, split: list[int | None]) -> Any:
    from torch.distributed.tensor import Replicate, Shard, zeros

    placements = [Replicate() if dimension is None else Shard(dimension) for dimension in split]
    return zeros(shape, dtype=dtype, device_mesh=mesh, placements=placements)
