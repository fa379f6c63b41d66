"""Runs $EXAMPLE, in which the last rank gets SIGTERM during the optimizer's step $SIGNAL_AT.

With $FIRST, it first runs to its end in that directory, which spares importing the framework again.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

code = compile(Path(os.environ["EXAMPLE"]).read_text(), os.environ["EXAMPLE"], "exec")
steps, directory = itertools.count(1), os.environ["DIRECTORY"]


def on_step(*_):
    is_last = not dist.is_initialized() or dist.get_rank() == dist.get_world_size() - 1
    if next(steps) == int(os.environ["SIGNAL_AT"]) and is_last:
        os.kill(os.getpid(), signal.SIGTERM)


if first := os.environ.get("FIRST"):
    sys.argv[1] = first
    exec(code, {"__name__": "__main__"})
    register_optimizer_step_pre_hook(on_step)
sys.argv[1] = directory
exec(code, {"__name__": "__main__"})
