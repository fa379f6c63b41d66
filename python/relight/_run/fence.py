"""Holds PyTorch's optimizers back until an overlapped save has copied what they change."""

import sys
import weakref
from collections.abc import Callable


class OptimizerFence:
    """Calls the method `fence` before every optimizer's step, while this lives."""

    def __init__(self, fence: Callable[[], None]) -> None:
        self.remove: Callable[[], object] = lambda: None
        if "torch" not in sys.modules:
            return
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        method = weakref.WeakMethod(fence)

        def hook(*_: object) -> None:
            if live := method():
                live()

        self.remove = weakref.finalize(self, register_optimizer_step_pre_hook(hook).remove)
