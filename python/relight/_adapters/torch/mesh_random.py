"""Whether DTensor has synchronized the ranks' GPU generators.

At a process's first random operation on a DTensor, PyTorch gives every rank the generator of rank
0. A resumed job would do so a second time, over what the load has restored.
"""

import sys
from typing import Any

from ..._core import Entry
from ..._state import registry
from ..._state.notes import exchange_note
from ..._state.walk import Walk
from . import devices, dtensors
from .declared import Declared


def _declare(entry: Entry, walk: Walk) -> None:
    random: Any = sys.modules.get("torch.distributed.tensor._random")
    if walk.generators_only:
        return
    has_happened = getattr(random, "_rng_tracker", None) is not None
    had_happened = exchange_note(entry, "dtensor_synchronized", has_happened or None)
    # New ranks have generators of their own, which DTensor needs to be the same.
    if not had_happened or has_happened or entry.resized_from:
        return
    tensors = filter(dtensors.is_dtensor, walk.shared(Declared).tensors())
    held: Any = next((one for one in tensors if devices.is_driven(dtensors.local_of(one))), None)
    if held is None:
        entry.note_inexact(
            "DTensor will give all ranks the GPU generator of rank 0. Call "
            "torch.distributed.tensor._random.manual_seed(seed, mesh) before the load"
        )
        return

    def apply() -> None:
        random._rng_tracker = random.OffsetBasedRNGTracker(held.device_mesh, run_state_sync=False)

    entry.on_loaded(apply)


def register() -> None:
    registry.last_steps.append(_declare)
