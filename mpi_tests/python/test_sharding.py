"""DTensors, FSDP2, DDP and shards of one's own. `full_tensor` and h5py are the oracles."""

import h5py
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing import assert_close

import relight


@pytest.fixture(scope="module")
def square():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))


def stored(path, name):
    with h5py.File(path, locking=False) as file:
        return torch.as_tensor(file["state"][name][...])


def mlp(seed, sizes=(7, 5, 1)):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(sizes[0], sizes[1]), nn.Linear(sizes[1], sizes[2]))


def step(model, optimizer):
    model(torch.ones(2, model[0].in_features)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def whole(model, optimizer):
    def full(tensor):
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    return {
        name: {key: full(item).detach() for key, item in {"": p, **optimizer.state[p]}.items()}
        for name, p in model.named_parameters()
    }


def test_any_placements_load_into_any_others(square, path, io):
    layouts = [
        [Shard(0), Shard(1)],
        [Shard(1), Shard(1)],
        [Replicate(), Shard(0)],
        [Shard(0), Shard(0)],
        [Replicate(), Replicate()],
    ]
    wholes = [torch.arange(35.0).view(5, 7), torch.arange(3.0).view(1, 3)]
    for saved, loaded in zip(layouts, layouts[1:] + layouts[:1], strict=True):
        relight.save(path, {"t": [distribute_tensor(t, square, saved) for t in wholes]}, io=io)
        targets = [distribute_tensor(torch.zeros_like(t), square, loaded) for t in wholes]
        relight.load(path, {"t": targets}, io=io)
        for number, expected in enumerate(wholes):
            assert stored(path, f"t/{number}").equal(expected)
            assert targets[number].full_tensor().equal(expected)


def test_strided_shards_lie_where_pytorch_has_them(square, path):
    expected = torch.arange(24.0).view(8, 3)
    for second in (Shard(0), Replicate()):
        placements = [_StridedShard(0, split_factor=2), second]
        relight.save(path, {"t": distribute_tensor(expected, square, placements)})
        assert stored(path, "t").equal(expected)


def test_what_cannot_be_placed_is_refused(square, path):
    def made(local, placements, shape):
        stride = torch.empty(shape).stride()
        return {
            "t": DTensor.from_local(
                local, square, placements, shape=torch.Size(shape), stride=stride
            )
        }

    for state, message in [
        (made(torch.ones(2), [Partial(), Replicate()], [2]), "t: a DTensor that is Partial"),
        (made(torch.ones(2), [_StridedShard(0, split_factor=2), Shard(0)], [7]), "is uneven"),
        (made(torch.ones(1 + relight.rank()), [Shard(0), Shard(0)], [10]), "its placements say"),
    ]:
        with pytest.raises(relight.UsageError, match=message):
            relight.save(path, state)
    assert not path.exists()


class Factored(torch.optim.SGD):
    """Its state has another shape than its parameter, as Adafactor's has."""

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter] = {
                "rows": parameter.grad.unsqueeze(-1).clone(),
                "rate": torch.ones(()),
            }


@pytest.mark.parametrize("algorithm", [torch.optim.AdamW, Factored])
def test_fsdp2_goes_from_2_ranks_to_3_and_to_none(ranks, path, algorithm):
    def sharded(job, seed):
        model = fully_shard(mlp(seed), mesh=DeviceMesh.from_group(job.group, "cpu"))
        return {"model": model, "optimizer": algorithm(model.parameters())}

    expected = None
    for job in ranks(2):
        state = sharded(job, 0)
        step(**state)
        assert relight.save(path, state, comm=job.comm).differing == []
        expected = whole(**state)
    for job in ranks(3):
        state = sharded(job, 1)
        relight.load(path, state, comm=job.comm, world="lenient")
        assert_close(whole(**state), job.gather(expected)[0], rtol=0, atol=0)
        step(**state)
    for job in ranks(1):
        model = mlp(2)
        state = {"model": model, "optimizer": algorithm(model.parameters())}
        relight.load(path, state, comm=job.comm, world="lenient")
        assert_close(whole(**state), expected, rtol=0, atol=0)


def test_fsdp2_over_tensor_parallelism(square, path):
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    model = fully_shard(
        parallelize_module(mlp(0, (4, 8, 4)), square["tp"], plan), mesh=square["dp"]
    )
    optimizer = torch.optim.Adam(model.parameters())
    step(model, optimizer)
    relight.save(path, {"model": model, "optimizer": optimizer})
    for name, tensors in whole(model, optimizer).items():
        assert stored(path, f"model/{name}").equal(tensors[""])
        assert stored(path, f"optimizer/model.{name}.exp_avg").equal(tensors["exp_avg"])


def test_wrappers_leave_no_prefix_and_the_verdict_knows_of_ddp(path):
    inner = nn.ModuleDict({"module": mlp(0), "compiled": torch.compile(mlp(1))})
    model = torch.compile(nn.parallel.DistributedDataParallel(inner))
    relight.save(path, {"model": model, "sgd": torch.optim.SGD(model.parameters())})
    plain = nn.ModuleDict({"module": mlp(2), "compiled": mlp(3)})
    assert relight.load(path, {"model": plain, "sgd": torch.optim.SGD(plain.parameters())}).exact
    assert plain["compiled"][0].weight.equal(mlp(1)[0].weight)
    (reason,) = relight.load(
        path, {"model": model, "sgd": torch.optim.SGD(model.parameters())}
    ).inexact_because
    assert "find_unused_parameters" in reason


def test_shards_and_per_rank_state_of_ones_own(ranks, path):
    table = np.arange(48).reshape(4, 12)

    def columns(job, of):
        width = 12 // job.size
        return relight.Shard(of[:, job.rank * width :][:, :width], (4, 12), (0, job.rank * width))

    for job in ranks(4):
        ragged = relight.PerRank({"seen": torch.arange(job.rank), "name": f"rank {job.rank}"})
        assert relight.save(path, {"table": columns(job, table), "own": ragged}).differing == []
    for job in ranks(3):
        state = {"table": columns(job, np.zeros_like(table)), "own": relight.PerRank(None)}
        relight.load(path, state, comm=job.comm, world="lenient")
        assert (state["table"].local == columns(job, table).local).all()
        assert state["own"].state["name"] == f"rank {job.rank}"
        assert state["own"].state["seen"].tolist() == list(range(job.rank))
    assert relight.load(path)["table"].tolist() == table.tolist()


def test_large_values_of_some_ranks(ranks, path, io):
    def state_of(rank, size):
        state = {"own": relight.PerRank([bytes([rank]) * size * (rank == 2)])}
        state["differing"] = [0.5] * size + [float(rank)] * (size > 0)
        return state | ({"stage": list(range(size))} if rank % 2 else {})

    for job in ranks(4):
        saved, state = state_of(job.rank, 100_000), state_of(job.rank, 0)
        assert relight.save(path, saved, comm=job.comm, io=io).differing == ["differing"]
        relight.load(path, state, comm=job.comm, io=io)
        assert state.pop("own").state == saved.pop("own").state
        assert state == saved
