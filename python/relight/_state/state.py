"""The objects that a checkpoint holds, by name."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Iterator, MutableMapping
from typing import Any

from .. import _core
from .._errors import IncompatibleError, UsageError
from . import layouts, registry, usage
from .assign import can_take, is_mutable
from .attributes import Attributes, declare_attributes
from .decoder import Later
from .encoder import other_attributes_of
from .notes import Launch
from .walk import Walk, members
from .wrappers import PerRank

_ARRAYS = "relight.numpy"
"""Lists the names of bare NumPy arrays, which the file could not else tell from tensors."""


def _is_array(thing: object) -> bool:
    return registry.adapter_for(thing) is registry.arrays["array"]


def _declare_helpers(record: Any, entry: _core.Entry, walk: Walk) -> None:
    """The objects that a dataclass holds beside its fields, and that its value has left out."""
    if others := other_attributes_of(record):
        attributes = Attributes(
            type(record),
            is_collaborator=lambda one: (
                bool(registry.adapter_for(one)) and hasattr(one, "state_dict")
            ),
        )
        attributes.add("", record, others)
        attributes.values = {path: one for path, one in attributes.values.items() if "." in path}
        declare_attributes(attributes, entry, walk)


class State:
    """With `may_rebind`, a load may put other objects into `objects`. A Run's has a `launch`."""

    def __init__(
        self,
        core: _core.State,
        objects: MutableMapping[str, Any],
        may_rebind: bool,
        whole_file: bool = False,
        launch: Launch | None = None,
    ) -> None:
        self.core, self.objects = core, objects
        self._may_rebind, self._whole_file, self._launch = may_rebind, whole_file, launch
        self._generators_only = False
        self._walk = Walk()
        self._arrays: list[str] = []
        core.track_reserved(layouts.NAME, self._weakly(State._begin_walk))
        core.track_reserved(_ARRAYS, self._weakly(State._declare_arrays))
        for name, thing in objects.items():
            self._track(name, thing)

    def track(self, name: str, thing: object) -> None:
        self._track(name, thing)
        self.objects[name] = thing

    def _track(self, name: str, thing: object) -> None:
        if not isinstance(name, str):
            raise UsageError(f"the names at the top of a state are strings, unlike {name!r}")
        remaps = any(one.remap for one in members([thing], PerRank))
        self.core.track(name, self._weakly(functools.partial(State._declare, name=name)), remaps)

    @contextlib.contextmanager
    def generators_only(self) -> Iterator[None]:
        """Spares the walks of random scopes all else."""
        before, self._generators_only = self._generators_only, True
        try:
            yield
        finally:
            self._generators_only = before

    def _weakly(self, method: Any) -> Any:
        """The garbage collector would not see a cycle that goes through the core."""
        state = weakref.ref(self)
        return lambda entry: method(state(), entry)

    def _begin_walk(self, entry: _core.Entry) -> None:
        self._walk = Walk(
            self.objects.values(), self._launch, self._generators_only, self._whole_file
        )
        self._walk.layouts = layouts.DictLayouts(entry)
        # Optimizers are declared last too, and this comes after them.
        entry.declare_last(lambda: entry.declare_last(lambda: self._end_walk(entry)))

    def _end_walk(self, entry: _core.Entry) -> None:
        walk, self._walk = self._walk, Walk()
        if not (walk.generators_only or walk.whole_file):
            for step in registry.last_steps:
                step(entry, walk)

    def _declare_arrays(self, entry: _core.Entry) -> None:
        if self._whole_file:
            self._arrays = entry.exchange(None)[0] if entry.is_stored() else []
        elif arrays := [name for name, thing in self.objects.items() if _is_array(thing)]:
            entry.exchange(sorted(arrays))

    def _declare(self, entry: _core.Entry, name: str) -> None:
        walk, live = self._walk, self.objects[name]
        if live is None and name in self._arrays:
            loaded = walk.load_new(entry, "array")
        else:
            with usage.declaring():
                loaded = walk.declare(live, entry)
        if dataclasses.is_dataclass(live) and is_mutable(live) and not walk.generators_only:
            _declare_helpers(live, entry, walk)
        if not entry.loading:
            return
        if not self._may_rebind and not isinstance(loaded, Later) and not can_take(live, loaded):
            raise IncompatibleError(
                f"it is a {type(loaded).__name__} in the file but a {type(live).__name__} here"
            )

        def apply() -> None:
            if (result := walk.assign(live, loaded)) is live:
                return
            if not self._may_rebind:
                raise IncompatibleError(
                    f"a new {type(result).__name__} cannot take the place of the tracked "
                    f"{type(live).__name__}. Track a dict that holds it"
                )
            self.objects[name] = result

        entry.on_loaded(apply)
