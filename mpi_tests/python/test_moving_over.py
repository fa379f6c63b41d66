"""FSDP2 jobs that take over from DCP, go back to it, or store only what trains."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import relight

pytestmark = pytest.mark.filterwarnings("ignore")


class Job:
    """With the `state_dict` of DCP's tutorial."""

    def __init__(self, shape, seed, frozen=False):
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3))
        self.model[0].requires_grad_(not frozen)
        if shape:
            names = ("copies", "shards")[-len(shape) :]
            fully_shard(self.model, mesh=init_device_mesh("cpu", shape, mesh_dim_names=names))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.1 / seed)

    def state_dict(self):
        return dict(
            zip(("model", "optim"), get_state_dict(self.model, self.optimizer), strict=True)
        )

    def load_state_dict(self, state):
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optim"]}
        set_state_dict(self.model, self.optimizer, **parts)

    def train(self, steps=2):
        for step in range(steps):
            self.model(torch.linspace(-1, step, 10).view(2, 5)).square().sum().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return [
            getattr(one, "full_tensor", one.detach)().tolist() for one in self.model.parameters()
        ]

    def run(self, directory):
        return relight.Run(directory).track(model=self.model, optimizer=self.optimizer)


@pytest.mark.parametrize("before", [(2, 2), ()])
def test_it_goes_on_with_the_bits_of_dcps_own_load_and_can_go_back(directory, before):
    (old := Job(before, 1)).train(3)
    dcp.save({"app": old}, checkpoint_id=directory / "dcp")
    dcp.load({"app": (oracle := Job((4,), 2))}, checkpoint_id=directory / "dcp")
    expected = oracle.train()

    for source in ("dcp", "gone"):  # a requeued job no longer needs it
        run = (job := Job((4,), 2)).run(directory / "run")
        assert relight.integrations.dcp.resume(run, directory / source).step == run.step == 3
        relight.integrations.dcp.save(run, directory / "back", under="app")
        assert job.train() == expected
        run.close()
        dist.barrier()
    dcp.load({"app": (back := Job((4,), 2))}, checkpoint_id=directory / "back")
    assert back.train() == expected

    if dist.get_rank() == 0:
        relight.convert(directory / "dcp", directory / "whole.h5")
    dist.barrier()
    state = {"model": job.model, "optim": job.optimizer}
    with pytest.raises(relight.IncompatibleError, match=r"integrations\.dcp"):
        relight.save(directory / "flat.h5", relight.load(directory / "whole.h5")["app"])
        relight.load(directory / "flat.h5", state, keys="lenient")


def test_a_flat_directory_gives_its_step_and_its_scheduler(directory):
    def scheduled(job):
        return torch.optim.lr_scheduler.StepLR(job.optimizer, 5)

    scheduler = scheduled(old := Job((4,), 1))
    old.train()
    scheduler.step()
    model, optimizer = get_state_dict(old.model, old.optimizer)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "step": 1200}
    dcp.save(state, checkpoint_id=directory / "dcp")
    scheduler = scheduled(job := Job((2, 2), 2))
    run = job.run(directory / "run").track(scheduler=scheduler)
    with pytest.raises(relight.IoError, match="nowhere"):
        relight.integrations.dcp.resume(run, directory / "nowhere")
    relight.integrations.dcp.resume(run, directory / "dcp")
    assert (run.step, scheduler.last_epoch, job.train(0)) == (1200, 1, old.train(0))
    run.finish()


def test_the_warning_names_an_optimizer_that_is_left_behind(directory, monkeypatch):
    (old := Job((4,), 1)).train()
    dcp.save({"app": old}, checkpoint_id=directory / "dcp")
    monkeypatch.setattr(relight._core, "warn", (warnings := []).append)
    run = relight.Run(directory / "run").track(model=Job((4,), 2).model)
    relight.integrations.dcp.resume(run, directory / "dcp", step=2)
    run.finish()
    ends = [line.partition("without ")[2] for line in warnings]
    assert ends == (["app.optim, the random generators"] if dist.get_rank() == 0 else [])


def test_a_frozen_tensor_that_one_rank_changes_is_stored_whole(path):
    part = relight.Trainable((job := Job((4,), 1, frozen=True)).model)
    if dist.get_rank() == 2:
        job.model[0].bias.to_local().data.add_(1)
    expected = job.train()
    relight.save(path, {"model": part, "optimizer": job.optimizer})
    assert "0.bias" in (stored := relight.load(path)["model"]) and "0.weight" not in stored
    for shape, is_exact in [((4,), True), ((2, 2), False)]:
        other = Job(shape, 1, frozen=True)
        report = relight.load(path, {"model": other.model, "optimizer": other.optimizer})
        assert other.train(0) == expected and report.exact == is_exact
    with pytest.raises(relight.IncompatibleError, match="another base"):
        relight.load(path, {"model": Job((4,), 2, frozen=True).model}, only=["model"])
