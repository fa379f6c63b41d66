"""Sparse and quantized tensors and tensor subclasses, as the plain tensors that make them up."""

from typing import Any

import torch

from ..._errors import IncompatibleError, UsageError
from ..._state.encoder import Encoder
from ..._state.registry import Conversion
from .origins import with_subclasses

_LAYOUTS = {name: getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc", "bsr", "bsc")}
_LAYOUT_NAMES = {layout: name for name, layout in _LAYOUTS.items()}


def _sparse_state(tensor: torch.Tensor) -> dict[str, Any]:
    tensor, layout = tensor.detach(), _LAYOUT_NAMES[tensor.layout]
    state: dict[str, Any] = {"layout": layout, "shape": list(tensor.shape)}
    if layout == "coo":
        # As it is, since adding up the duplicates now would change the order of later sums.
        parts = {"indices": tensor._indices(), "values": tensor._values()}
        return state | parts | {"coalesced": tensor.is_coalesced()}
    if layout in ("csr", "bsr"):
        starts, indices = tensor.crow_indices(), tensor.col_indices()
    else:
        starts, indices = tensor.ccol_indices(), tensor.row_indices()
    return state | {"starts": starts, "indices": indices, "values": tensor.values()}


def _sparse_from(live: Any, state: Any) -> torch.Tensor:
    if not isinstance(state, dict):
        raise IncompatibleError("it is sparse here, but not in the file")
    parts = state["indices"], state["values"], state["shape"]
    options = {"device": state["values"].device, "check_invariants": True}
    if state["layout"] == "coo":
        made = torch.sparse_coo_tensor(*parts, is_coalesced=state["coalesced"], **options)
    else:
        layout = _LAYOUTS[state["layout"]]
        made = torch.sparse_compressed_tensor(state["starts"], *parts, layout=layout, **options)
    if live is None or (live.layout, live.shape, live.dtype) != (
        made.layout,
        made.shape,
        made.dtype,
    ):
        return made
    with torch.no_grad():
        if live.layout is not torch.sparse_coo:
            live.resize_as_sparse_(made)
        return live.copy_(made)  # type: ignore[no-any-return]


def _quantized_state(tensor: torch.Tensor) -> dict[str, Any]:
    if tensor.dtype not in (torch.qint8, torch.quint8, torch.qint32):
        raise UsageError(f"tensors of type {tensor.dtype} cannot be stored")
    state = {"integers": tensor.int_repr()}
    if tensor.qscheme() is torch.per_tensor_affine:
        return state | {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    return state | {
        "scale": tensor.q_per_channel_scales(),
        "zero_point": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }


def _quantized_from(live: Any, state: Any) -> torch.Tensor:
    if not isinstance(state, dict):
        raise IncompatibleError("it is quantized here, but not in the file")
    parts = state["integers"], state["scale"], state["zero_point"]
    if "axis" in state:
        made = torch._make_per_channel_quantized_tensor(*parts, state["axis"])
    else:
        made = torch._make_per_tensor_quantized_tensor(*parts)
    is_alike = live is not None and (live.qscheme(), live.shape, live.dtype) == (
        made.qscheme(),
        made.shape,
        made.dtype,
    )
    return live.copy_(made) if is_alike else made


def _subclass_state(tensor: Any) -> dict[str, Any]:
    names, context = tensor.__tensor_flatten__()
    state = {
        "class": type(tensor).__qualname__,
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "tensors": {name: getattr(tensor, name) for name in names},
    }
    try:
        Encoder().encode(context)
    except UsageError:
        return state  # it describes the format, and the live tensor has it
    return state | {"context": context}


def _subclass_from(live: Any, state: Any) -> Any:
    if isinstance(state, torch.Tensor):
        with torch.no_grad():
            return live.copy_(state)
    kinds = [type(live)] if live is not None else list(with_subclasses(torch.Tensor))
    kind = next((one for one in reversed(kinds) if one.__qualname__ == state["class"]), None)
    if live is not None and (kind is None or list(live.shape) != state["shape"]):
        raise IncompatibleError(
            f"it is a {state['class']}{state['shape']} in the file but a "
            f"{type(live).__qualname__}{list(live.shape)} here"
        )
    if kind is None or (live is None and "context" not in state):
        raise IncompatibleError(f"a {state['class']} must exist before the load")
    context = state["context"] if "context" in state else live.__tensor_flatten__()[1]
    made = kind.__tensor_unflatten__(
        state["tensors"], context, torch.Size(state["shape"]), tuple(state["strides"])
    )
    if live is None:
        return made
    vars(live).update(vars(made))
    for name, inner in state["tensors"].items():
        if getattr(live, name, None) is not inner:
            setattr(live, name, inner)
    return live


_SPARSE = Conversion("torch.sparse", _sparse_state, _sparse_from, is_tensor=True)
_QUANTIZED = Conversion("torch.quantized", _quantized_state, _quantized_from, is_tensor=True)
_SUBCLASS = Conversion(
    "torch.subclass", _subclass_state, _subclass_from, is_tensor=True, fills_in_place=True
)
CONVERSIONS = (_SPARSE, _QUANTIZED, _SUBCLASS)


def conversion_for(tensor: torch.Tensor) -> Conversion | None:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested:
        return None
    if hasattr(tensor, "__tensor_flatten__"):
        return _SUBCLASS
    if tensor.layout in _LAYOUT_NAMES:
        return _SPARSE
    return _QUANTIZED if tensor.is_quantized else None
