"""An FSDP2 job of the second release, which has forgotten its optimizer. Never change it.

`sharded_2.py write DIR` made run_2/sharded on two ranks. `check DIR` must pass for ever, on a copy
and in one process.
"""

import sys

import torch
import torch.distributed as dist

import relight


def deal(saved, rank, world_size):
    return [item for own in saved for item in own][rank::world_size]


command, directory = sys.argv[1:]
model, seen = torch.nn.Linear(1, 2), []
model.weight.data.fill_(1)
model.bias.data.zero_()
model.weight.requires_grad_(False)
if command == "write":
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    fully_shard(model)

run = relight.Run(directory)
run.track(model=relight.Trainable(model), seen=relight.PerRank(seen, remap=deal))
report = run.resume(world="lenient")
if command == "write":
    optimizer = torch.optim.SGD([model.bias], lr=1, momentum=0.5)
    (model(torch.ones(1)) * torch.tensor([1, 2])).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    seen.append(relight.rank() + 7)
    run.end_step()
else:
    assert (report.step, report.load.saved_world_size) == (1, 2)
    assert model.bias.tolist() == [-1, -2] and seen == [7, 8]
    assert any("SGD" in reason for reason in report.load.inexact_because)
assert run.finish() == 0
