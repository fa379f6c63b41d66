"""An optimizer's `state_dict` goes by position, so another order would swap parameters' states."""

from typing import Any

import torch

from ..._core import Entry
from ..._errors import IncompatibleError
from .declared import Declared
from .dtensors import is_dtensor

_PARAMETERS = "$parameters"


def declare(
    optimizer: torch.optim.Optimizer, loaded: Any, entry: Entry, declared: Declared
) -> None:
    """`loaded` is what its `load_state_dict` will get."""
    if not entry.loading or entry[_PARAMETERS].is_stored():
        _declare_labels(optimizer, entry[_PARAMETERS], declared)
    elif isinstance(loaded, dict):
        live = getattr(optimizer, "param_groups", ())
        if loaded.get("state") and any(is_dtensor(one) for g in live for one in g["params"]):
            states = (one for own in loaded["state"].values() for one in own.values())
            if not any(map(is_dtensor, states)):
                raise IncompatibleError(
                    "its state was converted whole, and its parameters are sharded. Take DCP's "
                    "directory over with relight.integrations.dcp.resume"
                )
        groups = zip(loaded.get("param_groups", []), optimizer.param_groups, strict=False)
        for saved, live in groups:
            if any(isinstance(name, str) for name in saved["params"]):
                saved["params"] = _in_live_order(saved["params"], live["params"], declared)


def _declare_labels(optimizer: torch.optim.Optimizer, entry: Entry, declared: Declared) -> None:
    parameters = (
        parameter
        for group in getattr(optimizer, "param_groups", ())
        for parameter in group["params"]
    )
    labels = [place and place.label for place in map(declared.place_of, parameters)]
    for saved in entry.exchange(labels):
        known = set(saved) - {None}
        for was, label in zip(saved, labels, strict=False):
            if label != was and label in known:
                raise IncompatibleError(
                    f"it has its own state_dict, and {label} stands where {was} was saved"
                )


def _in_live_order(names: list[str], parameters: list[Any], declared: Declared) -> list[str]:
    """torch.distributed.checkpoint names each parameter by its key in the model."""
    known, ordered = set(names), []
    for parameter in parameters:
        labels = [place.label for place in declared.places_of(parameter)]
        found = known.intersection(label.partition(".")[2] for label in labels)
        if not found:
            raise IncompatibleError(f"the saved group has no parameter {labels or 'like this one'}")
        ordered.append(found.pop())
    if len(ordered) != len(names):
        raise IncompatibleError(f"the saved group also has {sorted(known.difference(ordered))}")
    return ordered
