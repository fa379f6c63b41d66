"""An open checkpoint, as a mapping of its entries."""

import bisect
import functools
import itertools
import os
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _core
from .._errors import Error, IncompatibleError, UsageError
from .._launch.world import local_errors
from .._run.checkpoint import wait_for_saves_to
from .._run.options import Path
from .._state.decoder import Decoder
from .._state.encoder import TREE, Encoder, Place, Rule
from . import display
from .tensor import Framework, LazyTensor


@local_errors()
def open(
    name: Path, *, framework: Framework = "numpy", verify_slices: bool = True
) -> "CheckpointFile":
    """Opens a file, RUN, RUN@best, RUN@permanent or RUN@1200. Local, and changes no generator.

    A whole tensor is always verified. Its checksum covers all of it, so the first slice of a tensor
    reads the rest too. With `verify_slices=False` a slice is read alone, and is not verified.
    """
    if framework not in ("numpy", "torch"):
        raise UsageError(f'the framework is "numpy" or "torch", not {framework!r}')
    wait_for_saves_to(name)
    return CheckpointFile(_core.CheckpointFile(os.fsencode(name)), framework, verify_slices)


class _PlainDecoder(Decoder):
    """Runs no adapter, since its tensors are not read yet."""

    def _convert(self, name: str, state: Any, place: Place) -> Any:
        return state


class CheckpointFile(Mapping[str, Any]):
    """Gives a `LazyTensor` or a value for each name, and for a per-rank entry a list of the ranks'.

    A name with entries below it, such as "model", gives those in a dict. The file stays open until
    `close`, so a job may replace or delete it meanwhile.
    """

    def __init__(
        self, core: _core.CheckpointFile, framework: Framework, verify_slices: bool
    ) -> None:
        self.path = pathlib.Path(os.fsdecode(core.path))
        """The file that the name stood for."""
        self.step = core.step
        """The steps that were done when it was saved."""
        self.world_size = core.world_size
        """The number of ranks that saved it."""
        self.metrics = core.metrics
        """What the Run had been told for that step."""
        self._open: _core.CheckpointFile | None = core
        self._framework, self._verify_slices = framework, bool(verify_slices)

    @property
    @local_errors()
    def config(self) -> dict[str, Any]:
        """The Run's, with its overrides and without its secrets."""
        return self._core.config()

    def close(self) -> None:
        """Releases the file, after which its tensors cannot be read."""
        self._open = None

    def __enter__(self) -> "CheckpointFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self._keys or any(self._below(name)))

    @local_errors()
    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self._item(name, None)

    def __repr__(self) -> str:
        return f"<relight.CheckpointFile {self._title()}>"

    def _repr_html_(self) -> str | None:
        return display.as_html(self._title(), list(self), self._describe) if self._open else None

    def _title(self) -> str:
        metrics = "".join(f", {name}={value:g}" for name, value in self.metrics.items())
        return f"{str(self.path)!r}: step {self.step}, world size {self.world_size}{metrics}"

    def _describe(self, name: str) -> str:
        if self._core.is_per_rank(name):
            return "per rank"
        return repr(self[name]) if self._core.contains(name, None) else "the layout of its entries"

    @property
    def _core(self) -> _core.CheckpointFile:
        if self._open is None:
            raise UsageError(f"{str(self.path)!r} is closed")
        return self._open

    @functools.cached_property
    def _names(self) -> list[str]:
        with local_errors():
            return sorted(self._core.names())

    @functools.cached_property
    def _keys(self) -> dict[str, None]:
        """Nested data goes by its own name, and not by that of the value that describes it."""
        return dict.fromkeys(map(self._owner_of, self._names))

    def _owner_of(self, name: str) -> str:
        is_tree = name.endswith(("/" + TREE, "." + TREE))
        return name[: -len(TREE) - 1] if is_tree and not self._is_tensor(name) else name

    def _is_tensor(self, name: str) -> bool:
        return not self._core.is_per_rank(name) and self._core.describe(name, None) is not None

    def _below(self, name: str) -> Iterator[str]:
        prefix = _prefix_below(name)
        later = range(bisect.bisect_left(self._names, prefix), len(self._names))
        names = map(self._names.__getitem__, later)
        return itertools.takewhile(lambda one: one.startswith(prefix), names)

    def _item(self, name: str, rank: int | None) -> Any:
        core, prefix = self._core, _prefix_below(name)
        for entry in (name, prefix + TREE):
            if not core.contains(entry, None) or self._owner_of(entry) != name:
                continue
            if rank is None and core.is_per_rank(entry):
                return [self._item(name, one) for one in range(self.world_size)]
            return self._entry(entry, name, rank) if core.contains(entry, rank) else None
        below = dict.fromkeys(map(self._owner_of, self._below(name)))
        return {_core.unescape(one[len(prefix) :]): self._item(one, rank) for one in below}

    def _entry(self, entry: str, owner: str, rank: int | None) -> Any:
        if stored := self._core.describe(entry, rank):
            fill = functools.partial(self._fill, entry, rank)
            return LazyTensor(entry, *stored, self._framework, fill)

        def part(key: str, kind: str, place: Place) -> Any:
            return self._item(_prefix_below(owner) + _core.escape(key), rank)

        decoder = _PlainDecoder(Encoder(Rule.PLAIN), part, lambda _: None, None, whole_file=True)
        try:
            return decoder.decode(self._core.value(entry, rank), ())
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            if isinstance(error, Error):
                raise
            raise IncompatibleError(f"{entry} cannot be rebuilt: {error!r}") from error

    @local_errors()
    def _fill(
        self, name: str, rank: int | None, address: int, offset: list[int], extent: list[int]
    ) -> None:
        self._core.read(name, rank, address, offset, extent, self._verify_slices)


def _prefix_below(name: str) -> str:
    return name + ("." if "/" in name else "/")
