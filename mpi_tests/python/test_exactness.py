"""State that only a job of several ranks has. An uninterrupted run is the oracle."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

import relight


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))


def test_zero_resumes_with_its_schedulers_rate_and_on_other_ranks(ranks, directory):
    def train(job, folder, until, zero=True):
        model = mlp()
        groups = [{"params": [model[0].weight], "lr": 0.1}, {"params": [*model[1].parameters()]}]
        optimizer = (
            ZeroRedundancyOptimizer(groups, torch.optim.AdamW, job.group, lr=0.01)
            if zero
            else torch.optim.AdamW(groups, lr=0.01)
        )
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        run = relight.Run(directory / folder, comm=job.comm)
        run.track(model=model, optimizer=optimizer, scheduler=scheduler).resume(world="lenient")
        while run.step < until:
            model.zero_grad()
            model(torch.ones(2, 4) * run.step).square().sum().backward()
            optimizer.step()
            scheduler.step()
            run.end_step()
        run.finish()
        return model.state_dict()

    for size, until, zero in [(2, 2, True), (2, 3, True), (4, 4, True), (1, 5, False)]:
        for job in ranks(size):
            train(job, "stopped", until, zero)
    for job in ranks(3):
        assert_close(train(job, "stopped", 7), train(job, "calm", 7, zero=False), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["ddp", "fsdp", "fsdp without sync"])
def test_a_stop_within_an_accumulation(directory, kind):
    def train(folder, until):
        model = mlp()
        if kind == "ddp":
            model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        else:
            fully_shard(model, mesh=init_device_mesh("cpu", (4,)))
        optimizer = torch.optim.AdamW(model.parameters())
        relight.seed_all(1)
        run = relight.Run(directory / folder).track(model=model, optimizer=optimizer)
        report = run.resume()
        while run.step < until:
            is_last = run.step % 3 == 2
            if kind == "ddp":
                model.require_backward_grad_sync = is_last
            else:
                model.set_requires_gradient_sync(is_last or kind == "fsdp")
            model(torch.randn(2, 4)).square().sum().backward()
            if is_last:
                optimizer.step()
                optimizer.zero_grad()
            run.end_step()
        run.finish()
        return report.load, [getattr(p, "_local_tensor", p).detach() for p in model.parameters()]

    train("stopped", 4)
    report, resumed = train("stopped", 6)
    if kind == "fsdp without sync":
        assert "not yet reduced" in report.inexact_because[0]
    else:
        assert report.exact
        assert_close(resumed, train("calm", 6)[1], rtol=0, atol=0)


def test_another_mesh_of_as_many_ranks_is_named(path):
    def state(shape):
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))
        plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
        model = parallelize_module(mlp(), mesh["tp"], plan)
        return {"model": fully_shard(model, mesh=mesh["dp"])}

    relight.save(path, state((2, 2)))
    assert relight.load(path, state((2, 2))).exact
    (reason,) = relight.load(path, state((4, 1))).inexact_because
    assert "mesh was 2 x 2" in reason and "is now 4 x 1" in reason


class Replay:
    def __init__(self, rows):
        self.rows = rows

    def state_dict(self):
        return {"rows": self.rows, "count": len(self.rows)}

    def load_state_dict(self, state):
        self.rows = state["rows"]


def deal_rows(saved, rank, world_size):
    return {"rows": torch.cat([one["rows"] for one in saved])[rank::world_size]}


@pytest.mark.parametrize(("before", "after"), [(3, 2), (2, 4), (3, 3)])
def test_remap_gets_every_saved_ranks_state(ranks, path, io, before, after):
    def state(own):
        return {
            "list": relight.PerRank(
                own, lambda saved, r, n: [x for one in saved for x in one][r::n]
            ),
            "array": relight.PerRank(np.full(2, len(own)), lambda saved, *_: sum(saved)),
            "more": {
                "object": relight.PerRank(Replay(torch.tensor(own)), deal_rows),
                "flat": relight.PerRank({"rows": torch.tensor(own)}, deal_rows),
            },
        }

    def own(rank):
        return [10 * rank + n for n in range(rank + 1)]

    for job in ranks(before):
        relight.save(path, state(own(job.rank)), comm=job.comm, io=io)
    for job in ranks(after):
        loaded = state([0] * (job.rank + 1))
        array = loaded["array"].state
        relight.load(path, loaded, comm=job.comm, world="lenient", io=io)
        whole = [item for rank in range(before) for item in own(rank)]
        expected = own(job.rank) if before == after else whole[job.rank :: after]
        assert loaded["list"].state == expected
        assert loaded["more"]["object"].state.rows.tolist() == expected
        assert loaded["more"]["flat"].state["rows"].tolist() == expected
        assert array.tolist() == [len(expected if before == after else whole)] * 2


def test_what_cannot_be_remapped_is_refused_at_the_save(path):
    with pytest.raises(relight.UsageError, match="not a Linear"):
        relight.save(path, {"x": relight.PerRank([nn.Linear(1, 1)], deal_rows)})


def test_attributes_that_differ_between_ranks(directory):
    for is_first in (True, False):
        model = mlp()
        run = relight.Run(directory).track(model=model)
        report = run.resume()
        if is_first and dist.get_rank() % 2:
            model.seen = torch.arange(dist.get_rank())
        run.end_step()
        run.finish()
    assert report.load.exact
    assert len(getattr(model, "seen", ())) == dist.get_rank() * (dist.get_rank() % 2)


def test_the_error_of_a_local_call_is_not_on_every_rank(path):
    for call in (relight.load, relight.find_checkpoint):
        with pytest.raises(relight.Error) as raised:
            call(path.parent)
        assert not raised.value.on_every_rank
    with pytest.raises(relight.IoError) as raised:
        relight.load(path, {})
    assert raised.value.on_every_rank
