"""What shapes a module's training and is not in its `state_dict`."""

import functools
import sys
from typing import Any

import torch

from ..._core import Entry
from ..._state.notes import exchange_note
from ..._state.walk import Walk
from . import dtensors, steps, views

Parts = list[tuple[str, str, Any]]


def declare_frozen(parts: Parts, entry: Entry) -> None:
    parameters = {
        name + key: parameter
        for _, name, part in parts
        for key, parameter in part._parameters.items()
        if parameter is not None
    }
    frozen = [key for key, parameter in parameters.items() if not parameter.requires_grad]
    trained = list(parameters.keys() - frozen) if entry.loading else []
    for key in entry.flags("frozen", frozen, trained, "requires_grad"):
        wanted = not parameters[key].requires_grad
        entry.on_loaded(functools.partial(setattr, parameters[key], "requires_grad", wanted))


def declare_modes(parts: Parts, entry: Entry) -> None:
    """A module that trains and is now in evaluation mode is being validated, which says nothing."""
    module = parts[0][2]
    was_training = steps.watch_mode(module)
    if was_training and not (module.training or entry.loading or entry.launching):
        return
    modules = {name[:-1]: part for _, name, part in parts}
    evaluating = [name for name, part in modules.items() if not part.training]
    training = list(modules.keys() - evaluating) if entry.loading else []
    for name in entry.flags("evaluating", evaluating, training, ""):
        entry.on_loaded(functools.partial(setattr, modules[name], "training", name in evaluating))


def declare_left_out(others: dict[str, Any], entry: Entry) -> None:
    """The checksums of the tensors among `others`, which the program makes anew at each launch."""
    tensors = {
        key: tensor
        for key, tensor in others.items()
        if isinstance(tensor, torch.Tensor) and views.is_data(tensor)
    }
    checksums = (
        None if entry.loading else {key: views.checksum(one) for key, one in tensors.items()}
    )
    saved = exchange_note(entry, "left_out", checksums or None) or {}
    differing = [
        key for key in tensors.keys() & saved if views.checksum(tensors[key]) != saved[key]
    ]
    if differing:
        entry.note_inexact(
            f"{', '.join(sorted(differing)[:3])}{' and more' * (len(differing) > 3)}: not in the "
            "state_dict, and not as in the job that saved it"
        )


def declare_mesh(items: list[Any], is_recorded: bool, entry: Entry) -> None:
    """Another mesh adds up in another order. With `is_recorded`, no note means no mesh."""
    is_in_use = "torch.distributed.tensor" in sys.modules
    sharded = filter(dtensors.is_dtensor, items) if is_in_use else ()
    examples = {(id(one.device_mesh), one.placements): one for one in sharded}
    layouts = sorted(set(map(dtensors.layout_of, examples.values())))
    saved = exchange_note(entry, "mesh", layouts or None) or []
    if (is_recorded or saved) and saved != layouts and not entry.resized_from:
        was, now = ("; ".join(one) or "none" for one in (saved, layouts))
        entry.note_inexact(f"the device mesh was {was} and is now {now}")


def declare_regrown(parts: Parts, entry: Entry, walk: Walk) -> dict[str, tuple[Any, str]]:
    """The buffers that the saved run had made or resized, each with its module and its name."""

    def forms() -> dict[str, Any]:
        return {
            name + key: (buffer.shape, buffer.dtype)
            for _, name, part in parts
            for key, buffer in part._buffers.items()
            if key not in part._non_persistent_buffers_set
            and buffer is not None
            and views.is_addressable(buffer)
        }

    first, regrown = walk.recall(entry, "buffers", forms), None
    if first is not None and not entry.loading:
        regrown = [key for key, form in forms().items() if first.get(key) != form]
    owners = {name: part for _, name, part in parts} if entry.loading else {}
    places = (
        (key, key.rpartition(".")[2])
        for key in exchange_note(entry, "regrown", regrown or None) or ()
    )
    return {
        key: (owners[prefix], name)
        for key, name in places
        if (prefix := key.removesuffix(name)) in owners
    }


def note_unreduced_gradients(parts: Parts, entry: Entry) -> None:
    """FSDP2 holds them apart from the parameters while it does not synchronize."""
    if entry.loading or "torch.distributed.fsdp" not in sys.modules:
        return
    states = [
        part._get_fsdp_state() for _, _, part in parts if hasattr(type(part), "_get_fsdp_state")
    ]
    for state in states:
        groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
        for held in (held for group in groups if group for held in group.fsdp_params):
            whole = getattr(held, "_unsharded_param", None)
            if (
                held.unsharded_accumulated_grad is not None
                or getattr(whole, "grad", None) is not None
            ):
                entry.note_gap(
                    f"FSDP holds gradients of {entry.label} that it has not yet reduced. Call "
                    "end_step once for each step of the optimizer"
                )
                return
