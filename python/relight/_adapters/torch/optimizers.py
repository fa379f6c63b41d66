"""Optimizers, by the names of their parameters, in the form that the C++ front end has.

Each parameter gets a record of the algorithm, its group's options and its state.
"""

from typing import Any

import torch

from ..._core import Entry
from ..._errors import IncompatibleError, UsageError
from ..._state import registry, usage
from ..._state.attributes import Attributes, declare_attributes
from ..._state.decoder import settled
from ..._state.encoder import TREE, Encoder, Rule
from ..._state.walk import Walk
from ..objects import declare_state_dict
from . import positions, steps
from .declared import Declared
from .groups import NO_OPTIONS, Group, Groups
from .origins import is_torchs
from .parameter_state import Counts, ParameterState

_OF_EVERY_OPTIMIZER = {"defaults", "state", "param_groups", "step", "grad_scale", "found_inf"}
_SET_BY_TORCH = ("_optimizer_", "_zero_grad_", "_opt_called", "_warned_", "__")


def _speaks_for_itself(optimizer: Any) -> bool:
    """Whether it may hold more than groups, and state for each parameter."""
    return (
        type(optimizer).state_dict is not torch.optim.Optimizer.state_dict
        or not hasattr(optimizer, "_optimizer_state_dict_pre_hooks")  # it only wraps another
        or any(
            hook is not steps.note_asked
            for hook in optimizer._optimizer_state_dict_pre_hooks.values()
        )
        or bool(optimizer._optimizer_state_dict_post_hooks)
        or not all(isinstance(key, torch.Tensor) for key in optimizer.state)
    )


def _watches_loads(optimizer: torch.optim.Optimizer) -> bool:
    return (
        type(optimizer).load_state_dict is not torch.optim.Optimizer.load_state_dict
        or bool(optimizer._optimizer_load_state_dict_pre_hooks)
        or bool(optimizer._optimizer_load_state_dict_post_hooks)
    )


def _note(optimizer: Any, walk: Walk) -> None:
    usage.use_of(optimizer).is_tracked = True
    walk.shared(Declared).optimizers.append(optimizer)


def _declare_attributes(optimizer: Any, entry: Entry, walk: Walk) -> None:
    declared = walk.shared(Declared)
    attributes = Attributes(
        type(optimizer),
        is_saved_elsewhere=lambda tensor: bool(declared.places_of(tensor)),
        is_collaborator=lambda thing: isinstance(thing, torch.nn.Module | torch.optim.Optimizer),
    )
    hidden = ("_",) if is_torchs(optimizer) else _SET_BY_TORCH
    own = vars(optimizer).items()
    values = {k: one for k, one in own if k not in _OF_EVERY_OPTIMIZER and not k.startswith(hidden)}
    # The helpers of one that speaks for itself are its own to save.
    attributes.add("", optimizer, values, depth=0 if _speaks_for_itself(optimizer) else 2)
    declare_attributes(attributes, entry, walk)


class Optimizers(registry.Adapter):
    def declare(self, thing: Any, entry: Entry, walk: Walk) -> None:
        if not walk.generators_only:
            _declare(thing, entry, walk, entry.declare_last)


def _declare(optimizer: Any, entry: Entry, walk: Walk, once_all_is_named: Any) -> None:
    _note(optimizer, walk)
    if _speaks_for_itself(optimizer) or entry.is_stored() or entry[TREE].is_stored():
        loaded = declare_state_dict(optimizer, entry, walk, Rule.OWN, (), has_more=True)
        once_all_is_named(lambda: _declare_attributes(optimizer, entry, walk))
        once_all_is_named(
            lambda: positions.declare(optimizer, loaded, entry, walk.shared(Declared))
        )
    else:
        once_all_is_named(lambda: _Declaration(optimizer, optimizer, entry, walk).declare())
    if entry.loading:
        once_all_is_named(lambda: _keep_option_tensors(optimizer, entry))


def _keep_option_tensors(optimizer: Any, entry: Entry) -> None:
    """`load_state_dict` puts copies in their place, and a captured graph reads the old rate."""
    places: dict[torch.Tensor, list[tuple[int, str]]] = {}
    for number, group in enumerate(getattr(optimizer, "param_groups", ())):
        for name, option in group.items():
            if type(option) is torch.Tensor and not option.is_inference():
                places.setdefault(option, []).append((number, name))

    def put_back() -> None:
        groups = dict(enumerate(optimizer.param_groups)) if places else {}
        for old, where in places.items():
            loaded = [groups.get(number, {}).get(name) for number, name in where]
            # Groups that shared one may have come to differ.
            if all(
                type(one) is torch.Tensor
                and (one.shape, one.dtype) == (old.shape, old.dtype)
                and one.tolist() == loaded[0].tolist()
                for one in loaded
            ):
                old.detach().copy_(loaded[0])
                for number, name in where:
                    groups[number][name] = old

    entry.on_loaded(put_back)


class ZeroOptimizers(registry.Adapter):
    """As the optimizer inside would be stored if one rank had it all, so it loads on any ranks."""

    def declare(self, thing: Any, entry: Entry, walk: Walk) -> None:
        if walk.generators_only:
            return
        if thing._overlap_with_ddp:
            raise UsageError("a ZeroRedundancyOptimizer with overlap_with_ddp cannot be stored")
        _note(thing, walk)
        _note(thing.optim, walk)
        entry.declare_last(lambda: _Declaration(thing, thing.optim, entry, walk).declare())


class _Declaration:
    """The options are those of `optimizer`. `local` has the state of this rank's parameters."""

    def __init__(self, optimizer: Any, local: Any, entry: Entry, walk: Walk) -> None:
        self._optimizer, self._local, self._entry, self._walk = optimizer, local, entry, walk
        self._declared = walk.shared(Declared)
        self._counts = Counts(local)
        self._states: dict[torch.Tensor, dict[str, Any]] = {}
        self._options: list[tuple[Group, Any]] = []
        self._additions: list[tuple[Group, list[torch.Tensor]]] = []

    def declare(self) -> None:
        inner = self._inner_optimizers()
        groups = Groups(self._optimizer, self._entry, self._walk, sorted(inner))
        groups.check_order()
        live = self._optimizer.param_groups
        added = groups.additions() if self._local is self._optimizer else {}
        owned = {id(one) for group in self._local.param_groups for one in group["params"]}
        for number in sorted({*range(len(live)), *added}):
            group = live[number] if number < len(live) else {"params": []}
            own = [one for one in dict.fromkeys(group["params"]) if id(one) in owned]
            self._declare_group(groups, number, group, own + added.get(number, []))
            if number in added:
                self._additions.append((group, added[number]))
        self._entry.on_loaded(self._apply)
        self._note_dropped_state()
        _declare_attributes(self._local, self._entry, self._walk)
        for name, optimizer in inner.items():
            if not self._entry.loading or (groups.saved and name in groups.saved["inner"]):
                _declare(optimizer, self._entry["$" + name], self._walk, lambda work: work())
            elif self._states:
                self._entry.note_inexact(f"the file lacks the {type(optimizer).__name__} inside it")

    def _note_dropped_state(self) -> None:
        groups = (group for group in self._local.param_groups if group.get("capturable"))
        parameters = (one for group in groups for one in group["params"])
        if any(self._local.state.get(one) and self._states.get(one) == {} for one in parameters):
            self._entry.note_inexact(
                "the file is from before a parameter's first step, so its state is dropped; a "
                "graph that has captured that state must be captured again"
            )

    def _inner_optimizers(self) -> dict[str, Any]:
        """Those that it holds, unless they are tracked themselves or share its state."""
        return {
            name: held
            for name, held in vars(self._optimizer).items()
            if isinstance(held, torch.optim.Optimizer)
            and held.state is not self._optimizer.state
            and not any(held is one for one in self._declared.optimizers)
        }

    def _declare_group(self, groups: Groups, number: int, group: Group, own: list[Any]) -> None:
        walk, saved = self._walk, None
        entry = self._entry if self._entry.loading else self._entry.steady()
        is_new, has_tensors = number >= len(groups.labels), False
        own = [one for one in own if torch.nn.parameter.is_lazy(one) or one.numel()]
        options = Encoder(Rule.OWN, ("options",))
        record = {
            "algorithm": type(self._local).__name__,
            "options": {
                name: options.encode(list(option) if name == "betas" else option, (name,))
                for name, option in group.items()
                if name not in NO_OPTIONS
            },
        }
        # Under ZeRO a rank may have none of a group's parameters, and still needs its options.
        for parameter in own or (group["params"][:1] if entry.loading else []):
            place = self._declared.place_beside(entry, parameter)
            state = ParameterState(parameter, self._local, self._counts, place, walk)
            if not (stored := place.exchange(record | state.record())):
                walk.declare_parts(options, state.aside)
                state.declare_tensors()
                continue
            if stored[0]["algorithm"] != record["algorithm"]:
                raise IncompatibleError(
                    f"saved by {stored[0]['algorithm']!r}, and this is {record['algorithm']}"
                )
            if saved not in (None, stored[0]["options"]):
                raise IncompatibleError(
                    f"{place.label} was saved with other options than the parameters that share "
                    "its group now"
                )
            if saved is None:
                saved, chosen = stored[0]["options"], dict(stored[0]["options"])
                has_tensors = "py:part" in repr(saved)
                if not is_new:
                    groups.declare_settings(number, chosen)
                self._options.append(
                    (group, walk.decode(chosen, options, state.aside, type(self._local)))
                )
            elif has_tensors:  # each parameter has a copy
                walk.decode(saved, Encoder(Rule.OWN), state.aside, type(self._local))
            if own:
                self._states[parameter] = state.load(stored[0])
        if saved is None and not is_new:
            groups.declare_settings(number, None)
        if not group["params"] and not own and (loaded := groups.options_of_empty(number)):
            self._options.append((group, loaded))

    def _apply(self) -> None:
        """Not by `load_state_dict`, which would round the moments to the parameter's type."""
        optimizer, local = self._optimizer, self._local
        for group, loaded in self._options:
            options = settled(loaded)
            if (
                isinstance((group if group["params"] else local.defaults).get("betas"), tuple)
                and "betas" in options
            ):
                options["betas"] = tuple(options["betas"])
            group.update(options)
        for group, more in self._additions:
            if any(group is live for live in optimizer.param_groups):
                group["params"] += more
            else:
                _add_group(optimizer, group | {"params": more})
        for parameter, state in self._states.items():
            local.state.pop(parameter, None)
            if state:
                local.state[parameter] = {name: settled(field) for name, field in state.items()}
        if local is not optimizer:
            optimizer._sync_param_groups(optimizer.param_groups, local.param_groups)
        # There an optimizer brings older states up to date, and makes tensors of LibTorch's steps.
        local.__setstate__({"state": local.state, "param_groups": local.param_groups})
        if _watches_loads(local):
            local.load_state_dict(local.state_dict())


def _add_group(optimizer: Any, group: Group) -> None:
    if "param_names" in optimizer.param_groups[0]:  # it has them for all groups or for none
        group["params"] = [(str(number), one) for number, one in enumerate(group["params"])]
    optimizer.add_param_group(group)


def register() -> None:
    registry.register(torch.optim.Optimizer, Optimizers())
    zero = "torch.distributed.optim.zero_redundancy_optimizer.ZeroRedundancyOptimizer"
    registry.register(zero, ZeroOptimizers())
