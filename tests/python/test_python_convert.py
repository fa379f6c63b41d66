"""`relight.convert`, on the files of `torch.save` and torch.distributed.checkpoint."""

import os
import pickle
import struct
import sys
import warnings

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.optim.lr_scheduler import MultiStepLR
from torch.testing import assert_close

import relight
from jobs import launch


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def trained():
    model = nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    return model, optimizer


def test_convert_takes_torch_save():
    model, optimizer = trained()
    torch.save(model.state_dict(), "weights.pt")
    torch.save(
        {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}, "all.pt"
    )
    relight.convert("weights.pt", "weights.h5")
    relight.convert("all.pt", "all.h5")
    assert_close(relight.load("weights.h5"), {"model": dict(model.state_dict())})
    fresh = nn.Linear(3, 2)
    state = {"model": fresh, "optimizer": torch.optim.Adam(fresh.parameters()), "epoch": 0}
    assert relight.load("all.h5", state).remapped == [] and state["epoch"] == 3
    assert_close(state["optimizer"].state[fresh.weight], optimizer.state[model.weight])

    torch.save({"a": Trap()}, "trap.pt")
    with pytest.raises(
        relight.IncompatibleError, match="more than tensors and plain data"
    ) as raised:
        relight.convert("trap.pt", "a.h5")
    assert "weights_only" not in str(raised.value)
    os.truncate("all.pt", 500)
    with pytest.raises(relight.Error, match=r"all\.pt"):
        relight.convert("all.pt", "a.h5")
    assert not os.path.exists("sprung") and not os.path.exists("a.h5")


def test_convert_notices_damage():
    torch.save({"w": torch.ones(100)}, "a.pt")
    with open("a.pt", "r+b") as file:
        file.seek(file.read().index(struct.pack("<4f", 1, 1, 1, 1)))
        file.write(b"\1")
    with pytest.raises(relight.DamagedError, match="CRC"):
        relight.convert("a.pt", "a.h5")


class Counted(nn.Linear):
    calls = None

    def get_extra_state(self):
        return self.calls

    def set_extra_state(self, state):
        self.calls = state


@pytest.mark.parametrize("is_bare", [True, False])
def test_convert_takes_wrapped_modules_with_extra_state(is_bare):
    saved, loaded = Counted(1, 1), Counted(1, 1)
    saved.calls = {"n": 3}
    weights = nn.DataParallel(saved).state_dict()
    torch.save(weights if is_bare else {"model": weights}, "a.pt")
    relight.convert("a.pt", "a.h5")
    relight.load("a.h5", {"model": loaded})
    assert_close(loaded.state_dict(), saved.state_dict())


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("by_name", [False, True])
def test_convert_keeps_an_optimizer_and_a_schedule_of_a_distributed_checkpoint(by_name):
    def state(order):
        model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
        adam = torch.optim.Adam(list(model.parameters())[::order])
        return {"model": model, "adam": adam, "lr": MultiStepLR(adam, [2] if order < 0 else [9])}

    saved, loaded = state(-1), state(1 if by_name else -1)
    saved["model"](torch.ones(2)).sum().backward()
    saved["adam"].step()
    dicts = {name: thing.state_dict() for name, thing in saved.items()}
    if by_name:
        dicts["adam"] = get_optimizer_state_dict(saved["model"], saved["adam"])
    dcp.save(dicts, checkpoint_id="dcp")
    with pytest.warns(UserWarning, match=r"lr\.milestones"):
        relight.convert("dcp", "a.h5")
    relight.load("a.h5", loaded)
    assert loaded["lr"].milestones == {2: 1}
    for was, now in zip(saved["model"], loaded["model"], strict=True):
        assert_close(loaded["adam"].state[now.weight], saved["adam"].state[was.weight])


def test_convert_takes_a_distributed_checkpoint():
    code = """
import os, relight, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=relight.rank(), world_size=2)
w = distribute_tensor(torch.arange(15.0).view(3, 5), init_device_mesh("cpu", (2,)), [Shard(1)])
state = {"model": {"a.w": w, "s": torch.tensor(2)}, "groups": [{"betas": (1, 2)}]}
dcp.save(state, checkpoint_id="dcp")
"""
    job = launch(2, sys.executable, "-c", code)
    assert job.returncode == 0, job.stderr
    relight.convert("dcp", "a.h5")
    model = {"a.w": torch.arange(15.0).view(3, 5), "s": torch.tensor(2)}
    assert_close(relight.load("a.h5"), {"model": model, "groups": [{"betas": (1, 2)}]})

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dcp.save({"a": Trap()}, checkpoint_id="trap")
    with open("dcp/.metadata", "wb") as file:
        pickle.dump(Trap(), file)
    for source in ("trap", "dcp"):
        with pytest.raises(relight.IncompatibleError, match="mkdir"):
            relight.convert(source, "b.h5")
    assert not os.path.exists("sprung")
    with open("dcp/.metadata", "wb") as file:
        file.write(b"cbuiltins\ngetattr\n(cpathlib\nPosixPath\nVmkdir\ntR.")
    with pytest.raises(relight.IncompatibleError, match="attribute: 'mkdir'"):
        relight.convert("dcp", "b.h5")
