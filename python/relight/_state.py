"""The objects that a checkpoint holds, by name."""

import contextlib
import functools
import weakref
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

from . import _arrays, _core, _layouts
from ._assign import can_take
from ._errors import IncompatibleError, UsageError
from ._process import register_frameworks
from ._walk import Walk

_ARRAYS = "relight.numpy"
"""Lists the names of bare NumPy arrays, which the file could not else tell from tensors."""


class State:
    """With `may_rebind`, a load may put other objects into `objects`."""

    def __init__(
        self,
        core: _core.State,
        objects: MutableMapping[str, Any],
        may_rebind: bool,
        whole_file: bool = False,
    ) -> None:
        self.core, self.objects = core, objects
        self._may_rebind, self._whole_file = may_rebind, whole_file
        self._generators_only = False
        self._walk = Walk()
        self._arrays: list[str] = []
        core.track_reserved(_layouts.NAME, self._weakly(State._begin_walk))
        core.track_reserved(_ARRAYS, self._weakly(State._declare_arrays))
        self.track(objects)

    def track(self, names: Iterable[str]) -> None:
        register_frameworks()
        for name in names:
            if not isinstance(name, str):
                raise UsageError(f"the names at the top of a state are strings, unlike {name!r}")
            self.core.track(name, self._weakly(functools.partial(State._declare, name=name)))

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
        self._walk = Walk(self.objects.values(), self._generators_only, self._whole_file)
        self._walk.layouts = _layouts.DictLayouts(entry)

    def _declare_arrays(self, entry: _core.Entry) -> None:
        if self._whole_file:
            self._arrays = entry.exchange(None)[0] if entry.is_stored() else []
        elif arrays := [name for name, thing in self.objects.items() if _arrays.is_array(thing)]:
            entry.exchange(sorted(arrays))

    def _declare(self, entry: _core.Entry, name: str) -> None:
        walk, live = self._walk, self.objects[name]
        if live is None and name in self._arrays:
            loaded = walk.load_part(None, entry, "array", False)
        else:
            loaded = walk.declare(live, entry)
        if not entry.loading:
            return
        if not self._may_rebind and not can_take(live, loaded):
            raise IncompatibleError(
                f"it is a {type(loaded).__name__} in the file but a {type(live).__name__} here"
            )

        def apply() -> None:
            if (result := walk.assign(live, loaded)) is not live:
                self.objects[name] = result
            if walk.torch:
                walk.torch.note_overwritten()

        entry.on_loaded(apply)
