"""A PyTorch program that needs the second release's records to resume. Never change it.

`run_2.py write DIR` made run_2/python, and `run_2.py check DIR` must pass for ever, on a copy.
"""

import collections
import dataclasses
import random
import sys
from fractions import Fraction
from pathlib import PurePosixPath

import numpy as np
import torch
from torch import nn

import relight


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.thawed, self.head = (nn.Linear(1, 1) for _ in range(3))
        for parameter in self.parameters():
            parameter.data.fill_(1)
        self.base.requires_grad_(False)
        self.thawed.requires_grad_(False)
        self.passes = 0
        self.register_buffer("table", torch.ones(2), persistent=False)
        self.register_buffer("total", torch.zeros(1), persistent=False)
        self.register_buffer("history", torch.zeros(0))

    def forward(self, x):
        self.passes += 1
        self.total += x
        self.history = torch.cat([self.history, x])
        return (self.base(x) + self.thawed(x) + self.head(x)).sum() * self.passes


class Lane:
    """Its state has each family of things that packed data can hold."""

    def __init__(self, lane, lanes):
        self.state = {
            "dice": random.Random(lane),
            "buffer": collections.deque([lane, lanes], maxlen=3),
            "count": torch.zeros((), dtype=torch.int64),
            "offsets": np.arange(2),
            "file": PurePosixPath(f"shard-{lane}"),
        }

    def __iter__(self):
        return self

    def __next__(self):
        self.state["count"] += 1
        self.state["buffer"].append(self.state["dice"].getrandbits(8))
        return self.state["buffer"][0] + int(self.state["count"])

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


@dataclasses.dataclass
class Progress:
    ratio: Fraction = Fraction(0)
    rows: range = range(0)
    kind: torch.dtype = torch.float32


def train(directory, until):
    """All that it computes is exact in floating point, so the same on any machine."""
    random.seed(1)
    model, progress, seen = Model(), Progress(), []
    others = {"average": torch.zeros(1), "sparse": torch.eye(2).to_sparse()}
    optimizer = torch.optim.SGD(model.head.parameters(), lr=1, momentum=0.5)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    plain = torch.utils.data.DataLoader(
        range(20), 2, sampler=range(19, -1, -1), generator=torch.Generator().manual_seed(1)
    )
    loaders = {
        "own": relight.resumable(plain),
        "lanes": relight.DataLoader(Lane, lanes=2, global_batch=3),
        "replayed": relight.DataLoader(lambda lane, _: range(lane * 20), lanes=2, global_batch=2),
        "mixed": relight.DataLoader([range(5), range(9)], weights=[1, 3], global_batch=4),
    }
    batches = relight.Sampler(7, global_batch=2, order="sequential", drop_last=True)
    keep = relight.Keep(last=1, metric="loss")
    run = relight.Run(directory, keep=keep, save_on_improvement=True, stop_at_step=until)
    run.track(batches=batches, model=relight.Trainable(model), optimizer=optimizer, **loaders)
    run.track(scheduler=scheduler, progress=progress, others=others, seen=relight.PerRank(seen))
    report = run.resume()
    if report.resumed:
        assert not (report.load.missing or report.load.unused or report.load.overwritten_settings)

    def steps():
        for epoch in batches.epochs(3):
            yield from batches
            seen.append(f"end of epoch {epoch}")

    # Step 3 ends an epoch, and lies within an accumulation of gradients.
    for indices in (loop := steps()):
        if run.step == 1:
            model.thawed.requires_grad_(True).eval()
            optimizer.add_param_group({"params": [model.thawed.weight], "initial_lr": 1})
        seen.append([indices, *(next(one).tolist() for one in loaders.values()), random.random()])
        model(torch.tensor([float(sum(indices))])).backward()
        if run.step % 2 == 1:
            optimizer.step()
            model.zero_grad()
        others["average"] = (others["average"] + model.head.bias.detach()) / 2
        others["sparse"] = others["sparse"] * 2
        progress.ratio += Fraction(1, 3)
        progress.rows, progress.kind = range(run.step), torch.int8
        progress.no_field = getattr(progress, "no_field", 0) + 1
        run.report(loss=0.5 if run.step == 2 else float("nan"))
        if run.end_step().stop:
            break
    assert run.finish() == 75
    loop.close()
    modes = [model.thawed.training, model.thawed.weight.requires_grad, model.passes, model.total]
    groups = [sorted(group.items()) for group in optimizer.state_dict()["param_groups"]]
    moments = optimizer.state_dict()["state"]
    parts = [model.state_dict(), modes, groups, moments, vars(progress), others, seen]
    return report.step, repr(parts)


relight.register_adapter(Fraction, str, lambda live, state: Fraction(state))
command, directory = sys.argv[1:]
if command == "write":
    train(directory, 3)
else:
    with relight.open(f"{directory}@best", framework="torch") as file:
        assert (file.step, file.metrics) == (3, {"loss": 0.5})
        assert file["model/history"][...].tolist() == [1, 5, 9]
        assert all(file[name] is not None for name in file)
    resumed, result = train(directory, 6)
    assert resumed == 3 and result == train(f"{directory}-straight", 6)[1], result
