"""Plain tensors as the core's views."""

import functools
import zlib
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ... import _core
from ..._core import Entry
from ..._errors import IncompatibleError, UsageError
from . import devices

_DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def dtype_named(name: str) -> torch.dtype:
    if name not in _DTYPES:
        raise IncompatibleError(f"this PyTorch has no type {name}")
    return _DTYPES[name]


@functools.lru_cache(maxsize=256)
def _is_plain(kind: Any) -> bool:
    is_lazy = issubclass(kind, torch.nn.parameter.UninitializedTensorMixin)  # type: ignore[attr-defined]
    return kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and not is_lazy


def is_addressable(tensor: torch.Tensor) -> bool:
    """Whether the core can reach its values where they lie."""
    return (
        _is_plain(type(tensor))
        and (tensor.is_cpu or devices.is_driven(tensor))
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
    )


class _Versions:
    def __init__(self, *tensors: torch.Tensor) -> None:
        self._tensors = tensors

    @property
    def _version(self) -> int:
        return sum(tensor._version for tensor in self._tensors)


def direct_view(tensor: torch.Tensor, *wrappers: torch.Tensor) -> "_core.View":
    """Of an addressable tensor. A write through one of its `wrappers` counts as a change too."""
    return (
        tensor.data_ptr(),
        DTYPE_NAMES[tensor.dtype],
        tensor.shape,
        tensor.stride(),
        tensor.untyped_storage(),  # which stays even if the tensor's `data` is replaced
        None if tensor.is_inference() else _Versions(tensor, *wrappers) if wrappers else tensor,
        devices.core_device(tensor.device) if devices.is_driven(tensor) else None,
    )


def view_of(tensor: torch.Tensor, entry: Entry, *wrappers: torch.Tensor) -> "_core.View":
    if is_addressable(tensor):
        return direct_view(tensor, *wrappers)
    if tensor.is_meta:
        raise UsageError("the tensor is on the meta device; call to_empty() before the load")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise UsageError("a nested tensor, or one in MKL-DNN's layout, cannot be stored")
    on_host = tensor.detach().to("cpu").resolve_conj().resolve_neg()
    if not is_addressable(on_host):
        raise UsageError(
            f"a {type(tensor).__name__} cannot be stored without __tensor_flatten__ or "
            "relight.register_adapter"
        )
    entry.on_loaded(lambda: tensor.detach().copy_(on_host))
    return direct_view(on_host)


def is_data(tensor: torch.Tensor) -> bool:
    """As `is_addressable`, for one that may have leaked from inside `torch.func`."""
    return is_addressable(tensor) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


_checksums: WeakIdKeyDictionary = WeakIdKeyDictionary()


def checksum(tensor: torch.Tensor) -> int:
    """Of one that `is_data`. That of a frozen weight is taken anew only if its version says so."""
    is_kept = isinstance(tensor, torch.nn.Parameter) and not (
        tensor.requires_grad or tensor.is_inference()
    )
    seen = (tensor.data_ptr(), tensor._version) if is_kept else None
    if is_kept and (known := _checksums.get(tensor)) and known[0] == seen:  # type: ignore[no-untyped-call]
        return known[1]  # type: ignore[no-any-return]
    content = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
    form = f"{tensor.dtype}{list(tensor.shape)}".encode()
    result = zlib.crc32(content.view(torch.uint8).numpy().data, zlib.crc32(form))
    if is_kept:
        _checksums[tensor] = seen, result
    return result


def memory_of(things: Iterable[object]) -> set[int]:
    """The addresses of the storages of the plain tensors among them."""
    tensors = (one for one in things if isinstance(one, torch.Tensor) and is_data(one))
    return {one.untyped_storage().data_ptr() for one in tensors if one.numel()}
