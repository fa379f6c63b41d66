"""Reads the files of `torch.save` and torch.distributed.checkpoint, and runs no code of theirs."""

import argparse
import enum
import io
import os
import pathlib
import pickle
import sys
import warnings
import zipfile
from typing import Any, BinaryIO

import torch
from torch.distributed.checkpoint import filesystem, metadata

from .._errors import DamagedError, Error, IncompatibleError, IoError

_HARMLESS = [argparse.Namespace, pathlib.PosixPath]


def read(path: str) -> Any:
    try:
        return _read_distributed(path) if os.path.isdir(path) else _load(path)
    except Error:
        raise
    except OSError as error:
        raise IoError(f"cannot read {path!r}: {error}") from error
    except pickle.UnpicklingError as error:
        # PyTorch wraps the cause in advice about options that only torch.load has.
        is_wrapped = isinstance(error.__context__, pickle.UnpicklingError)
        reason = str(error.__context__ if is_wrapped else error)
        raise IncompatibleError(
            f"{path!r} is not PyTorch's, or holds more than tensors and plain data: {reason!r}"
        ) from error
    except Exception as error:  # PyTorch's readers raise all kinds
        raise DamagedError(f"{path!r} is malformed: {error!r}") from error


def _verify(source: str | BinaryIO) -> None:
    """PyTorch writes checksums, unless it is told not to, but never reads them."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            for member in filter(lambda member: member.CRC, archive.infolist()):
                with archive.open(member) as file:
                    while file.read(1 << 23):
                        pass
    if not isinstance(source, str):
        source.seek(0)


def _load(source: str | BinaryIO) -> Any:
    _verify(source)
    with torch.serialization.safe_globals(_HARMLESS):  # type: ignore[arg-type]
        return torch.load(source, map_location="cpu", weights_only=True)


def _enum_member(owner: object, name: str) -> enum.Enum:
    """Stands in for `getattr`, by which some releases of Python 3.11 pickle a member."""
    if isinstance(owner, type) and issubclass(owner, enum.Enum) and name in owner.__members__:
        return owner[name]
    raise pickle.UnpicklingError(f"Unsupported attribute: {name!r}")


class _MetadataUnpickler(pickle.Unpickler):
    """PyTorch's own reader would call whatever the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "getattr"):
            return _enum_member
        found = getattr(sys.modules.get(module), name, None) if "." not in name else None
        is_own = isinstance(found, type) and found.__module__ == metadata.__name__
        known = (
            torch.Size,
            torch.serialization._get_layout,
            filesystem._StorageInfo,
            pathlib.PosixPath,
        )
        if is_own or isinstance(found, torch.dtype) or any(found is one for one in known):
            return found
        raise pickle.UnpicklingError(f"Unsupported global: {module}.{name}")


def _read_distributed(directory: str) -> dict[str, Any]:
    with open(os.path.join(directory, ".metadata"), "rb") as file:
        described = _MetadataUnpickler(file).load()
    pieces: dict[str, list[Any]] = {}
    for index, stored in described.storage_data.items():
        pieces.setdefault(index.fqn, []).append((index.offset, stored))

    nested: dict[str, Any] = {}
    for key, item in described.state_dict_metadata.items():
        if isinstance(item, metadata.TensorStorageMetadata):
            found = _assemble(directory, key, item, pieces.get(key, []))
        else:
            found = _read_piece(directory, pieces[key][0][1])
        _put(nested, (described.planner_data or {}).get(key, (key,)), found)
    return {key: _with_integer_keys(item, key) for key, item in nested.items()}


def _with_integer_keys(item: Any, path: str) -> Any:
    """The directory has made strings of all keys."""
    if isinstance(item, list):
        return [_with_integer_keys(one, f"{path}.{n}") for n, one in enumerate(item)]
    if not isinstance(item, dict):
        return item
    if isinstance(item.get("state"), dict) and isinstance(item.get("param_groups"), list):
        keys = {str(key): key for group in item["param_groups"] for key in group["params"]}
        return item | {"state": {keys.get(key, key): one for key, one in item["state"].items()}}
    found = {key: _with_integer_keys(one, f"{path}.{key}") for key, one in item.items()}
    has_numbers = all(isinstance(key, str) and key.isdecimal() for key in found)
    # A ParameterList's keys are strings.
    if not has_numbers or all(isinstance(one, torch.Tensor) for one in found.values()):
        return found
    warnings.warn(f"the keys of {path!r} are taken for integers", stacklevel=1)
    return {int(key): one for key, one in found.items()}


def _read_piece(directory: str, stored: Any) -> Any:
    if os.path.basename(stored.relative_path) != stored.relative_path:
        raise DamagedError(f"{directory!r} names {stored.relative_path!r}, which is not in it")
    if getattr(stored, "transform_descriptors", None):
        raise IncompatibleError(f"{directory!r} is compressed or encrypted")
    with open(os.path.join(directory, stored.relative_path), "rb") as file:
        file.seek(stored.offset)
        return _load(io.BytesIO(file.read(stored.length)))


def _assemble(directory: str, key: str, item: Any, pieces: list[Any]) -> torch.Tensor:
    whole = torch.empty(item.size, dtype=item.properties.dtype, device="cpu")
    covered = torch.zeros(item.size, dtype=torch.bool, device="cpu")
    for offset, stored in pieces:
        piece = _read_piece(directory, stored)
        if piece.numel() == 0:
            continue
        box = tuple(slice(at, at + size) for at, size in zip(offset, piece.shape, strict=True))
        if whole[box].shape != piece.shape or piece.dtype != whole.dtype:
            raise DamagedError(f"a piece of {key!r} in {directory!r} does not fit it")
        whole[box], covered[box] = piece, True
    if not covered.all():
        raise DamagedError(f"the pieces of {key!r} in {directory!r} leave a gap")
    return whole


def _put(container: Any, place: tuple[Any, ...], item: object) -> None:
    """Integers are positions in lists."""
    key, *rest = place
    if isinstance(container, list):
        container += [None] * (key + 1 - len(container))
    if not rest:
        container[key] = item
        return
    if (container[key] if isinstance(container, list) else container.get(key)) is None:
        container[key] = [] if isinstance(rest[0], int) else {}
    _put(container[key], tuple(rest), item)
