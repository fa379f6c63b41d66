"""job.py VARIANT DEVICE BACKEND DIRECTORY trains with overlapped saves, and resumes.

Every checkpoint, and the resumed job's end, must have the bits of a job that Relight never saw.
"""

import os
import sys
from contextlib import closing
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, _random, distribute_tensor, init_device_mesh

import relight
from relight._adapters.torch import devices

STEPS, STOP, WIDTH = 6, 4, 512


def keep_busy(device):
    """Gives a GPU enough to do that the host gets far ahead of it."""
    square = torch.ones(4096, 4096, device=device) if device.type == "cuda" else None
    for _ in range(0 if square is None else 40):
        square @ square


def delay_the_copies(device):
    """The next step then comes before them, unless its stream is made to wait."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
        with torch.cuda.device(device), torch.cuda.stream(devices.driver_of(device).stream):
            keep_busy(device)


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


class Job:
    def __init__(self, variant, device):
        _random._rng_tracker = None  # as in a new process
        torch.manual_seed(1)
        self.variant, self.device, self.fence = variant, device, lambda: None
        layers = [nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1), nn.Linear(WIDTH, WIDTH)]
        self.model = self.plain = nn.Sequential(*layers).to(device)
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        if variant == "ddp":
            self.model = nn.parallel.DistributedDataParallel(
                self.plain, find_unused_parameters=True
            )
        elif variant in ("fsdp", "dtensor"):
            self.mesh = init_device_mesh(device.type, (dist.get_world_size(),))
            fully_shard(self.model, mesh=self.mesh)
        torch.manual_seed(2 + self.rank)
        options = {"fused": True} if variant in ("fused", "scaler", "graph") else {}
        if variant == "graph":
            options |= {
                "lr": torch.tensor(1e-3, device=device),
                "capturable": device.type == "cuda",
            }
        self.optimizer = torch.optim.AdamW(self.model.parameters(), **options)
        self.state = {"model": self.model, "optimizer": self.optimizer}
        if variant == "scaler":
            # The first steps overflow, and are skipped.
            self.scaler = torch.amp.GradScaler(
                device.type, 2.0**27, 2.0, 2.0**-6, growth_interval=2
            )
            self.state["scaler"] = self.scaler
        if variant == "graph":
            self.replay = self._capture() if device.type == "cuda" else self._as_if_captured()

    def step(self):
        if self.variant == "graph":
            self.replay()
            self.optimizer.param_groups[0]["lr"].mul_(0.9)
        elif self.variant == "scaler":
            with torch.autocast(self.device.type, torch.float16):
                loss = self._loss()
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
        else:
            self._plain_step()
            self.optimizer.zero_grad()

    def weights(self):
        return {name: whole(one) for name, one in self.plain.state_dict().items()}

    def _loss(self):
        # Each rank draws another amount, so that its generator is its own.
        batch = torch.randn(8 + 4096 * self.rank, WIDTH, device=self.device)[:8]
        if self.variant == "dtensor":
            ones = distribute_tensor(torch.ones_like(batch), self.mesh, [Shard(0)])
            batch = batch * nn.functional.dropout(ones).full_tensor()
        return self.model(batch).float().square().mean()

    def _plain_step(self):
        self._loss().backward()
        self.optimizer.step()

    def _capture(self):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._plain_step()
                self.optimizer.zero_grad()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            self._plain_step()
        return graph.replay

    def _as_if_captured(self):
        """It holds on to the tensors, fires no hook and changes no version."""
        self._plain_step()
        weights, rate = list(self.model.parameters()), self.optimizer.param_groups[0]["lr"]
        fields = ("exp_avg", "exp_avg_sq", "step")
        first, second, steps = (
            [self.optimizer.state[one][key] for one in weights] for key in fields
        )

        def replay():
            gradients = torch.autograd.grad(self._loss(), weights)
            self.fence()  # the host has no stream that could wait
            torch._foreach_add_(steps, 1)
            torch._fused_adamw_(
                [one.data for one in weights], gradients, first, second, [], steps, lr=rate.item(),
                beta1=0.9, beta2=0.999, weight_decay=0, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip

        return replay


def assert_same(found, expected, what):
    for name, tensor in expected.items():
        assert torch.equal(found[name][...].cpu(), tensor.cpu()), f"{name} differs {what}"


def train(variant, device, directory):
    job, expected = Job(variant, device), {}
    for step in range(1, STEPS + 1):
        job.step()
        expected[step] = job.weights()
    assert not torch.equal(expected[STOP]["0.bias"], expected[STEPS]["0.bias"]), (
        "nothing is learned"
    )

    for last in (STOP, STEPS):
        job, overlapped = Job(variant, device), relight.Background(overlapped=True)
        run = relight.Run(directory, save_every=1, stop_at_step=last, background=overlapped)
        with closing(run):
            report = run.track(**job.state).resume()
            assert last == STOP or (run.step == STOP and report.load.exact), report
            if (variant, device.type, last) == ("dtensor", "cuda", STEPS):
                assert _random._rng_tracker, "DTensor would synchronize the generators again"
            job.fence = run.fence
            while run.step < last:
                job.step()
                delay_the_copies(device)
                run.end_step()
            run.finish()
    assert_same(job.weights(), expected[STEPS], "after the resume")
    for step, weights in expected.items():
        with relight.open(f"{directory}@{step}", framework="torch") as file:
            assert file.step == step
            assert_same(file["model"], weights, f"in the checkpoint of step {step}")


def move_views(device, directory):
    def views_of(large):
        expanded = large[0, 0].clone().expand(4)
        return [
            large,
            large.clone()[3:, 5::2].t(),
            large[7].bfloat16(),
            large[0, :2] + 1j,
            expanded,
        ]

    directory.mkdir()
    path, large = directory / "a.h5", torch.rand(5000, 3001)
    live = views_of(torch.zeros_like(large, device=device))
    for number, overlapped in enumerate([None, False, True, True]):
        expected = views_of(large + number)
        ready = views_of((large + number).to(device))
        keep_busy(device)
        for target, source in zip(live[:-1], ready, strict=False):
            target.copy_(source)
        live[-1][0].copy_(ready[-1][0])
        if overlapped is None:
            relight.save(path, {"views": live})
        else:
            pending = relight.save_async(path, {"views": live}, overlapped=overlapped)
            live[0].zero_()
            pending.wait()
        keep_busy(device)
        live[1].zero_()
        relight.load(path, {"views": live})
        assert_same(live, dict(enumerate(expected)), f"in round {number}")


def look_for_contexts(kind, directory):
    """The program names the last GPU, and never makes it the current one."""
    count = torch.cuda.device_count() if kind == "cuda" else 0
    device = torch.device(kind, count - 1) if count else torch.device(kind)
    train("fused", device, directory)
    assert relight.load(directory, {"model": None}, only=["model"]).step == STEPS
    if count < 2:
        print("skipped: it needs two GPUs")
        return 77
    used = list(filter(torch._C._cuda_hasPrimaryContext, range(count)))
    assert used == [count - 1], f"there are contexts on the GPUs {used}"
    return 0


def main(variant, kind, backend, directory):
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    if variant == "contexts":
        return look_for_contexts(kind, Path(directory))
    device = torch.device(kind)
    if kind == "cuda":
        device = torch.device(kind, int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(backend)
    if variant == "views":
        move_views(device, Path(directory))
    else:
        train(variant, device, Path(directory))
    dist.barrier()
    dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
