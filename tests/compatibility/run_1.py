"""An ordinary PyTorch program, whose run the first release has begun. Never change it.

`run_1.py write DIR` made format_1/python_run, and `run_1.py check DIR` must pass for ever, on a
copy. That run lacks all that later releases record beside the tracked objects' own entries.
"""

import dataclasses
import sys

import torch
from torch import nn

import relight


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.compile(nn.Linear(2, 2), backend="eager")

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self._modules["inner"], name)


class Outer(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 1.0})
        self.base = torch.optim.SGD(self.param_groups)

    def step(self):
        self.base.step()


class Trainer:
    def __init__(self):
        self.norm, self.total = nn.BatchNorm1d(2), torch.zeros(2)

    def state_dict(self):
        return {"norm": self.norm.state_dict(), "total": self.total}

    def load_state_dict(self, state):
        self.norm.load_state_dict(state["norm"])  # `total` is filled in place


@dataclasses.dataclass
class Progress:
    steps: int = 0

    def __post_init__(self):
        self.scratch = torch.zeros(1)


def train(directory, until):
    """All that it computes is exact in floating point, so the same on any machine."""
    wrapper, model, trainer, progress = Wrapper(), nn.Linear(2, 1), Trainer(), Progress()
    model.register_buffer("table", torch.ones(2), persistent=False)
    for parameter in (*wrapper.parameters(), *model.parameters()):
        parameter.data.zero_()
    optimizer = Outer(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    loader = relight.DataLoader(torch.arange(12.0).view(6, 2), global_batch=2, order="sequential")
    run = relight.Run(directory)
    run.track(wrapper=wrapper, model=model, optimizer=optimizer, scheduler=scheduler)
    run.track(loader=loader, trainer=trainer, progress=progress).resume()
    while run.step < until:
        optimizer.zero_grad()
        model(next(loader)).sum().backward()
        optimizer.step()
        scheduler.step()
        wrapper.inner.bias.data += 1
        trainer.total += 2
        trainer.norm.num_batches_tracked += 1
        progress.steps += 1
        run.end_step()
    run.finish()
    parts = [model.state_dict(), wrapper.state_dict(), trainer.state_dict(), progress]
    return repr(parts)


if sys.argv[1] == "write":
    train(sys.argv[2], 2)
else:
    assert train(sys.argv[2], 4) == train(None, 4)
    assert train(sys.argv[2], 5) == train(None, 5)
