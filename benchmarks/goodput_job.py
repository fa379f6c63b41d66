"""One launch of the job that goodput.py kills. Rank 0 prints a line of JSON for each event."""

import argparse
import json
import os
import shutil
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import relight

TENSORS = 12
State = dict[str, DTensor]


def tell(**fields: object) -> None:
    if dist.get_rank() == 0:
        print(json.dumps({"at": time.time(), **fields}), flush=True)


class WithRelight:
    def __init__(self, flags: argparse.Namespace, state: State) -> None:
        self.run = relight.Run(
            flags.dir,
            save_every=flags.every,
            keep=relight.Keep(last=2),
            background=relight.Background(when_busy="skip"),
            local=relight.Local(every=1) if flags.system == "local" else None,
        )
        self.run.track(state=state)

    def resume(self) -> int:
        return self.run.resume().step

    def end_step(self, step: int) -> None:
        if saved := self.run.end_step().saved:
            tell(save_seconds=saved.file.seconds)


class WithDcp:
    """`async_save` on a group of its own, with the plan cached and the staging memory kept."""

    def __init__(self, flags: argparse.Namespace, state: State) -> None:
        import torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint.staging import BlockingAsyncStager

        self.dcp: Any = dcp
        self.flags, self.state = flags, state
        self.group = dist.new_group(backend="gloo")
        self.planner = self.dcp.DefaultSavePlanner(enable_plan_caching=True)
        self.stager = BlockingAsyncStager(cache_staged_state_dict=torch.cuda.is_available())
        self.pending: Future[Any] | None = None
        self.began = 0.0

    def finished_steps(self) -> list[int]:
        return sorted(int(path.parent.name) for path in self.flags.dir.glob("*/.metadata"))

    def resume(self) -> int:
        step = [max(self.finished_steps(), default=0) if dist.get_rank() == 0 else 0]
        dist.broadcast_object_list(step)
        if step[0]:
            self.dcp.load(self.state, checkpoint_id=self.flags.dir / str(step[0]))
        return step[0]

    def note_done(self, _: object) -> None:
        tell(save_seconds=time.time() - self.began)
        for step in self.finished_steps()[:-2] if dist.get_rank() == 0 else []:
            shutil.rmtree(self.flags.dir / str(step))

    def end_step(self, step: int) -> None:
        if step % self.flags.every != 0:
            return
        is_busy = torch.tensor(int(self.pending is not None and not self.pending.done()))
        dist.all_reduce(is_busy)
        if is_busy:
            return
        if self.pending:
            self.pending.result()
        self.began = time.time()
        self.pending = self.dcp.async_save(
            self.state,
            checkpoint_id=self.flags.dir / str(step),
            planner=self.planner,
            async_stager=self.stager,
            process_group=self.group,
        )
        assert self.pending
        self.pending.add_done_callback(self.note_done)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=["local", "shared", "dcp"])
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--every", type=int, required=True)
    parser.add_argument("--megabytes", type=float, required=True)
    parser.add_argument("--step-seconds", type=float, required=True)
    flags = parser.parse_args()
    ranks = relight.world_size()
    dist.init_process_group("gloo", "tcp://host-a:29500", rank=relight.rank(), world_size=ranks)
    mesh = init_device_mesh("cpu", (ranks,))
    shards = [torch.zeros(int(flags.megabytes * 1e6 / 4 / TENSORS / ranks)) for _ in range(TENSORS)]
    state = {str(i): DTensor.from_local(shard, mesh, [Shard(0)]) for i, shard in enumerate(shards)}
    saver = (WithDcp if flags.system == "dcp" else WithRelight)(flags, state)

    processes = [0] * ranks
    dist.all_gather_object(processes, os.getpid())
    began = time.time()
    step = saver.resume()
    dist.barrier()
    tell(resumed=step, resume_seconds=time.time() - began, processes=processes)
    assert all(bool((shard == step).all()) for shard in shards), "the resume is wrong"
    while True:
        time.sleep(flags.step_seconds)
        step += 1
        for shard in shards:
            shard.fill_(step)
        # As the sum of the gradients would. What follows is then the checkpoints' doing alone.
        dist.barrier()
        tell(step=step)
        began = time.time()
        saver.end_step(step)
        stall = torch.tensor(time.time() - began)
        dist.all_reduce(stall, dist.ReduceOp.MAX)
        tell(stall_seconds=stall.item())


if __name__ == "__main__":
    main()
