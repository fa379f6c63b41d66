"""The way in for PyTorch's own checkpoints."""

import os
from collections.abc import Mapping

from .. import _core
from .._adapters import register_frameworks
from .._errors import UsageError
from .._launch.world import local_errors
from .._state.state import State
from .options import Path
from .reports import SaveReport, with_path


@local_errors()
def convert(source: Path, destination: Path, *, name: str = "model") -> SaveReport:
    """Writes a `torch.save` file or a directory of torch.distributed.checkpoint as a checkpoint.

    A module's state_dict is tracked as `name`, and the items of any other dict under their keys. No
    code from the source is run. Local, and the whole state passes through memory.
    """
    from .._adapters.torch import module_keys as modules
    from . import foreign

    register_frameworks()
    if (
        os.path.exists(destination)
        and os.path.exists(source)
        and os.path.samefile(source, destination)
    ):
        raise UsageError("the source and the destination are the same file")
    found = foreign.read(os.fspath(source))
    is_named = isinstance(found, Mapping) and all(isinstance(key, str) for key in found)
    if not is_named or modules.is_state_dict(found):
        found = {name: found}
    objects = {
        key: modules.stand_in(item) if modules.is_state_dict(item) else item
        for key, item in found.items()
    }
    # Bare, since this process's generators are nothing to the job that will load it.
    state = State(_core.State(True), objects, may_rebind=False)
    solo = _core.Communicator.solo()
    return SaveReport(**with_path(_core.save(solo, os.fsencode(destination), state.core, {})))
