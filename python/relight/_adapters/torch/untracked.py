"""Names what takes part in a Run's training and is in none of its checkpoints."""

import gc
import sys
import weakref
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..._core import Entry
from ..._state import registry, usage
from ..._state.walk import Walk
from ..generators import DeclaredGenerators
from . import views
from .declared import Declared
from .origins import with_subclasses


class _Instances:
    """Those of some classes. The search through all objects takes milliseconds, so it is repeated
    only if the references to the classes have changed, of which each instance holds one. Relight's
    own iterators are left out, since each epoch has a new one.
    """

    def __init__(self, *bases: type) -> None:
        self._bases = bases
        self._counts: list[int] = []
        self._found: list[weakref.ref[Any]] = []

    def __call__(self, anew: bool = False) -> list[Any]:
        kinds = {kind for base in self._bases for kind in with_subclasses(base)}
        own = {id(one): id(type(one)) for one in usage.own_iterators}
        counts = [sys.getrefcount(kind) - list(own.values()).count(id(kind)) for kind in kinds]
        if anew or counts != self._counts or any(one() is None for one in self._found):
            found = (one for one in gc.get_objects() if type(one) in kinds)
            self._found = [weakref.ref(one) for one in found if id(one) not in own]
            self._counts = counts
        return [thing for one in self._found if (thing := one()) is not None]


_iterators = _Instances(_BaseDataLoaderIter)
_loaders = _Instances(DataLoader)
_optimizers = _Instances(torch.optim.Optimizer)
_helpers = _Instances(LRScheduler, torch.amp.GradScaler)


def _shuffler_of(loader: Any) -> Any:
    return getattr(vars(loader).get("sampler"), "generator", None)


def _progress(thing: Any) -> object:
    held = vars(thing)
    if isinstance(thing, _BaseDataLoaderIter):
        return held.get("_num_yielded", 0)
    if isinstance(thing, torch.optim.Optimizer):
        return [len(group["params"]) for group in held.get("param_groups", ())]
    if not isinstance(thing, DataLoader):
        return (
            held.get("last_epoch")
            if isinstance(thing, LRScheduler)
            else held.get("_scale") is not None
        )
    if isinstance(generator := _shuffler_of(thing), torch.Generator):
        return views.checksum(generator.get_state())
    return (
        held.get("persistent_workers")
        and held.get("generator") is None
        and held.get("_iterator") is not None
    )


class _Search:
    def __init__(self, entry: Entry, walk: Walk, at_launch: dict[int, tuple[Any, object]]) -> None:
        self._entry, self._walk, self._at_launch = entry, walk, at_launch
        self._held: set[int] | None = None

    def _is_held(self, *things: object) -> bool:
        """By a tracked object that speaks for itself."""
        if self._held is None:
            self._held = usage.reachable_from(self._walk.holders)
        return any(id(thing) in self._held for thing in things)

    def _was_there(self, thing: object) -> bool:
        return id(thing) in self._at_launch and self._at_launch[id(thing)][0]() is thing

    def _is_as_at_launch(self, thing: object) -> bool:
        return self._was_there(thing) and self._at_launch[id(thing)][1] == _progress(thing)

    def check_optimizer(self, optimizer: Any) -> None:
        has_own_state_dict = type(optimizer).state_dict is not torch.optim.Optimizer.state_dict
        if has_own_state_dict and self._is_held(optimizer):
            return
        groups, declared = optimizer.param_groups, self._walk.shared(Declared)
        name = type(optimizer).__name__
        has_grown = self._was_there(optimizer) and not self._is_as_at_launch(optimizer)
        is_scheduled = any("initial_lr" in group for group in groups)
        if has_grown or is_scheduled or any(optimizer.state.values()):
            self._entry.note_gap(f"an optimizer, {name}, makes steps and is not tracked")
            return
        trained = views.memory_of(
            one for group in groups for one in group["params"] if one.requires_grad
        )
        # An object of the program's own may be giving copies of them.
        packages = {type(holder).__module__.partition(".")[0] for holder in self._walk.holders}
        if packages <= {"torch", "relight"} and trained - views.memory_of(declared.tensors()):
            self._entry.note_gap(f"parameters that {name} trains are not tracked")

    def check_helper(self, helper: Any, after_first_step: set[int]) -> None:
        """One that the program makes between `resume` and its loop may be set up from the step."""
        if isinstance(helper, LRScheduler):
            optimizers = self._walk.shared(Declared).optimizers
            if not any(vars(helper).get("optimizer") is one for one in optimizers):
                return
        is_set_up = id(helper) in after_first_step and not self._was_there(helper)
        if _progress(helper) and not (
            is_set_up or self._is_as_at_launch(helper) or self._is_held(helper)
        ):
            self._entry.note_gap(f"a {type(helper).__name__} is in use and is not tracked")

    def check_loader(self, loader: Any) -> None:
        """For what it keeps from epoch to epoch."""
        if not self._was_there(loader) or self._is_as_at_launch(loader) or self._is_held(loader):
            return
        generator = _shuffler_of(loader)
        if generator is None:
            self._entry.note_gap(
                "PyTorch's DataLoader draws from the global generator for its persistent workers, "
                "and a resumed job does so once more. Use relight.resumable"
            )
        elif id(generator) not in self._walk.shared(DeclaredGenerators) and not self._is_held(
            generator
        ):
            self._entry.note_gap("the generator that shuffles PyTorch's DataLoader is not tracked")

    def check_iterator(self, iterator: Any) -> None:
        if not _progress(iterator) or self._is_as_at_launch(iterator) or _has_ended(iterator):
            return
        dataset, batches = iterator._dataset, iterator._index_sampler
        if type(dataset).__module__.startswith("relight.") or usage.use_of(iterator).is_tracked:
            return
        loader = next(
            (
                one
                for one in _loaders(anew=True)
                if one.dataset is dataset and one._index_sampler is batches
            ),
            None,
        )
        if self._is_held(iterator) or (loader is not None and self._is_held(loader)):
            return
        sources = (dataset, batches, getattr(batches, "sampler", None))
        if not any(one is holder for one in sources for holder in self._walk.holders):
            if not self._is_held(*sources[1:]):
                gap = "is in mid-epoch, and its position is not tracked. Use relight.resumable"
                self._entry.note_gap(f"PyTorch's DataLoader over a {type(dataset).__name__} {gap}")
        elif iterator._num_workers:
            self._entry.note_gap(
                "the workers of PyTorch's DataLoader fetch ahead, so the tracked position is not "
                "that of the training. Use relight.DataLoader"
            )
        elif getattr(loader, "generator", None) is None and not self._was_there(iterator):
            self._entry.note_gap(
                "iter() of PyTorch's DataLoader draws from the global generator, and a resumed job "
                "calls it once more. Give the loader generator=torch.Generator()"
            )


def _has_ended(iterator: Any) -> bool:
    try:
        return bool(iterator._num_yielded >= len(iterator))
    except TypeError:  # a stream
        return bool(getattr(iterator, "_shutdown", False))


def _declare(entry: Entry, walk: Walk) -> None:
    if walk.launch is None:
        return

    def all_instances() -> dict[int, tuple[Any, object]]:
        found = _iterators(anew=True) + _loaders(anew=True) + _helpers(anew=True)
        found += _optimizers(anew=True)
        return {id(one): (weakref.ref(one), _progress(one)) for one in found}

    at_launch = walk.recall(entry, "instances", all_instances)
    if entry.loading or entry.launching:
        return
    search = _Search(entry, walk, at_launch or {})
    for thing in usage.untracked_since(walk.launch.since):
        if isinstance(thing, torch.optim.Optimizer):
            search.check_optimizer(thing)
    early = walk.launch.after_first_step(entry, "helpers", lambda: set(map(id, _helpers())))
    for helper in _helpers():
        search.check_helper(helper, early)
    for loader in _loaders():
        search.check_loader(loader)
    for iterator in _iterators():
        search.check_iterator(iterator)


def register() -> None:
    registry.last_steps.append(_declare)
