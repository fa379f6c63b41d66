"""Trains a small GPT on any text file, under python, mpirun, srun or torchrun.

Kill it whenever you like: the same command goes on from the latest checkpoint, and ends with the
same bits as if nothing had happened.
"""

import argparse
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import relight
from gpt import Corpus, Gpt


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--dir", type=Path, help="where the checkpoints go; without it, none are made")
    add("--data", type=Path, required=True, help="any text file")
    add("--steps", type=int, default=200, help="train until this step")
    add("--save-every", type=int, default=50, help="steps between saves; 0 for only at the end")
    add("--local-every", type=int, default=0, help="steps between copies on the hosts; 0 for none")
    add("--local-dir", type=Path, default="/dev/shm", help="where each host keeps them")
    add("--keep-last", type=int, default=0, help="keep the newest so many; 0 for no such rule")
    add("--seed", type=int, default=1)
    add("--global-batch", type=int, default=16, help="samples per step on all ranks together")
    add("--workers", type=int, default=0, help="processes of each rank that fetch data")
    add("--io", default="auto", choices=["auto", "direct", "gather", "collective"])
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--async", dest="background", action="store_true", help="save behind the next steps")
    add("--lenient", action="store_true", help="allow resuming on another number of ranks")
    add("--stop-after", type=int, help="save at this step and exit with 75")
    add("--config", type=Path, default=Path(__file__).with_name("gpt.json"))
    add("overrides", nargs="*", help="of the config, such as optim.lr=3e-4")
    instead_of_ddp = parser.add_mutually_exclusive_group().add_argument
    instead_of_ddp("--fsdp", action="store_true", help="shard the model and the optimizer")
    instead_of_ddp("--streams", type=int, help="so many streams give the same bits on any ranks")
    return parser.parse_intermixed_args()


def start_ranks(device: str) -> None:
    """On several hosts under mpirun or srun, set MASTER_ADDR to the first."""
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    if "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group(backend)
    elif relight.world_size() == 1:
        store = dist.HashStore()  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=0, world_size=1)
    else:
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
        os.environ.setdefault("MASTER_PORT", "29500")
        dist.init_process_group(backend, rank=relight.rank(), world_size=relight.world_size())
    if device == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())


def parallelize(model: Gpt, flags: argparse.Namespace) -> torch.nn.Module:
    if flags.fsdp:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(flags.device, (dist.get_world_size(),))
        for part in (*model.blocks, model):
            fully_shard(part, mesh=mesh)
    if flags.fsdp or flags.streams:
        return model
    # Else DDP regroups the gradients after a job's first step, which changes their last bits.
    return torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)


def train(flags: argparse.Namespace) -> int:
    # 1. Build everything as for a fresh start. The weights are the same on every rank, and from
    #    then on each rank draws its own dropout.
    torch.set_num_threads(1)
    torch.manual_seed(flags.seed)
    config = relight.Config.read(flags.config, flags.overrides)
    size = {name: value for name, value in config["model"].items() if name != "type"}
    model = parallelize(Gpt(**size).to(flags.device), flags)
    relight.seed_all(flags.seed)
    optimizer = torch.optim.AdamW(model.parameters(), lr=config["optim.lr"])
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, ((step + 1) / 20) ** -0.5)
    )
    corpus = Corpus(flags.data, size["context"])
    streams = relight.Streams(flags.streams, seed=flags.seed) if flags.streams else None
    loader = relight.DataLoader(
        corpus,
        global_batch=flags.global_batch,
        seed=flags.seed,
        num_workers=flags.workers,
        streams=streams,
    )

    # 2. Say what the state is, and resume it if there is a checkpoint.
    run = relight.Run(
        flags.dir,
        save_every=flags.save_every,
        stop_at_step=flags.stop_after,
        keep=relight.Keep(last=flags.keep_last, metric="val_loss"),
        local=relight.Local(every=flags.local_every, directory=flags.local_dir),
        background=flags.background and relight.Background(overlapped=True),
        config=config,
        io=flags.io,
    )
    run.track(model=model, optimizer=optimizer, schedule=schedule, loader=loader)
    if streams:
        run.track(streams=streams)
    run.resume(world="lenient" if flags.lenient else "strict")

    # 3. Train. The step and the place in the data come from the run and the loader.
    while run.step < flags.steps:
        batch = next(loader)
        if streams:
            streams.backward(run, model, batch, model)
        else:
            (model(batch) / len(batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if flags.save_every and (run.step + 1) % flags.save_every == 0:
            with run.random_scope(), torch.no_grad():
                loss = model.eval()(corpus.validation).item() / len(corpus.validation)
            model.train()
            run.report(val_loss=loss)
            if relight.rank() == 0:
                print(f"step {run.step + 1}: validation loss {loss:.5f}", flush=True)
        if run.end_step().stop:
            break

    # 4. The last save. The status is 0 when done, and 75 when the job should run again.
    return run.finish()


def main() -> int:
    relight.catch_signals()  # Slurm's warning may come while the job is still starting
    flags = parse_flags()
    start_ranks(flags.device)
    try:
        status = train(flags)
    except relight.Error as error:
        if not error.on_every_rank:
            raise
        if relight.rank() == 0:
            print(f"train.py: {error}", file=sys.stderr)
        status = 1
    dist.barrier()
    dist.destroy_process_group()
    return status


if __name__ == "__main__":
    sys.exit(main())
