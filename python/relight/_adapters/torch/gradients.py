"""Gradients that have been accumulated, and that no optimizer has stepped on yet.

Of the other gradients the file only says that they exist. A program that zeroes them in place goes
on updating a parameter that a later batch does not reach.
"""

from typing import Any

import torch

from ..._core import Entry
from ..._state import registry
from ..._state.notes import exchange_note
from ..._state.walk import Walk
from . import dtensors, steps, views
from .declared import Declared

_NAME = "relight.gradients"


def _parameters(walk: Walk) -> dict[str, Any]:
    """A file without a Run and without an optimizer holds weights, and no step in progress."""
    declared = walk.shared(Declared)
    if walk.launch:
        candidates = [
            one
            for one in declared.tensors()
            if one.requires_grad or isinstance(one, torch.nn.Parameter)
        ]
    else:
        candidates = [
            one
            for held in declared.optimizers
            for group in getattr(held, "param_groups", ())
            for one in group["params"]
        ]
    places = ((declared.place_of(one), one) for one in candidates if one.is_leaf)
    return {place.label: one for place, one in places if place}


def _local(gradient: Any) -> Any:
    return dtensors.local_of(gradient) if dtensors.is_dtensor(gradient) else gradient


def _not_zero(gradients: dict[str, Any]) -> list[str]:
    """With one wait for each device."""
    found = [label for label, one in gradients.items() if not views.is_addressable(one)]
    by_device: dict[torch.device, list[str]] = {}
    for label in gradients.keys() - found:
        by_device.setdefault(gradients[label].device, []).append(label)
    for labels in by_device.values():
        answers = torch.stack([gradients[label].any() for label in labels]).tolist()
        found += [label for label, answer in zip(labels, answers, strict=True) if answer]
    return sorted(found)


def _place(entry: Entry, label: str, is_own: bool) -> Entry:
    place = entry.companion(_NAME)[label]
    return place if is_own else place.replicated()


def _save(entry: Entry, parameters: dict[str, Any], walk: Walk) -> None:
    spent, declared = steps.spent_gradients(), walk.shared(Declared)
    held = {label: one for label, one in parameters.items() if one.grad is not None}
    unspent = {
        label: _local(one.grad) for label, one in held.items() if not steps.is_spent(one, spent)
    }
    pending = {}
    for label in _not_zero(unspent):
        parameter, gradient = held[label], unspent[label]
        if getattr(parameter, "placements", None) != getattr(parameter.grad, "placements", None):
            entry.note_gap(
                "gradients have been accumulated that are not laid out as their parameters are. "
                "Call end_step once for each step of the optimizer"
            )
            continue
        # Replicas that turn out to differ are stored for each rank, but they must have one shape.
        own = declared.place_of(parameter)
        is_copy = own and own.placement == "replicated" and gradient is parameter.grad
        pending[label] = not (
            is_copy and entry.compares_replicas and views.is_addressable(gradient)
        )
        walk.declare(gradient.detach(), _place(entry, label, pending[label]))
    dense = {
        label
        for label, one in held.items()
        if one.grad.layout is torch.strided and one.grad.dtype == one.dtype
    }
    most_exist = 2 * len(dense) > len(parameters)
    exceptions = sorted(parameters.keys() - dense if most_exist else dense)
    exchange_note(entry, "gradients", {"pending": pending, "exist": most_exist, "but": exceptions})


def _load(entry: Entry, parameters: dict[str, Any], walk: Walk) -> None:
    if (note := exchange_note(entry, "gradients", None)) is None:
        return
    exceptions, loaded, converts = set(note["but"]), {}, entry.lenient_about_dtypes
    for label, is_own in note["pending"].items():
        parameter = parameters.get(label)
        if parameter is None or (is_own and entry.resized_from):
            continue  # the report says that nothing took it
        place = _place(entry, label, is_own)
        if place.is_excluded():
            continue
        stored = place.stored_tensor()
        shaped = walk.shared(Declared).stand_ins.get(id(parameter), parameter)
        if stored is None or stored[1] == list(_local(shaped).shape):
            loaded[label] = walk.declare_data(None, place)

    def apply() -> None:
        for label, parameter in parameters.items():
            if label in loaded:
                saved = walk.assign(None, loaded[label])
                _set_gradient(parameter, saved.to(parameter.dtype) if converts else saved)
            elif note["exist"] == (label in exceptions):
                parameter.grad = None
            elif (
                parameter.grad is None
                and parameter.requires_grad
                and (views.is_addressable(parameter) or dtensors.is_dtensor(parameter))
            ):
                parameter.grad = torch.zeros_like(parameter)
            elif parameter.grad is not None:
                parameter.grad.zero_()

    entry.on_loaded(apply)


def _set_gradient(parameter: Any, saved: Any) -> None:
    live = parameter.grad
    if saved.layout is not torch.strided or not views.is_addressable(saved):
        parameter.grad = saved.to(parameter.device)
        return
    if live is None or live.layout is not torch.strided or live.dtype != saved.dtype:
        parameter.grad = torch.zeros_like(parameter, dtype=saved.dtype)
    _local(parameter.grad).copy_(saved)


def _declare(entry: Entry, walk: Walk) -> None:
    if parameters := _parameters(walk):
        (_load if entry.loading else _save)(entry, parameters, walk)


def register() -> None:
    registry.last_steps.append(_declare)
