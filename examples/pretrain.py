"""Pretrains a small GPT on a mixture of text files, under python, mpirun or srun.

Stop it whenever you like, and go on with any number of ranks and workers. It ends with the same
bits as a run that never stopped.
"""

import argparse
import functools
import sys
from pathlib import Path

import torch

import relight
from gpt import Gpt
from packed_text import PackedText

LANES, CONTEXT = 12, 64


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", type=Path, nargs="+", help="any text files")
    add("--weights", type=float, nargs="+", help="one for each file; by default they are equal")
    add("--dir", type=Path, help="where the checkpoints go; without it, none are made")
    add("--steps", type=int, default=200, help="train until this step")
    add("--workers", type=int, default=0, help="processes of each rank that read the lanes")
    add("--stop-after", type=int, help="save at this step and exit with 75")
    flags = parser.parse_args()
    flags.weights = flags.weights or [1] * len(flags.files)
    if len(flags.weights) != len(flags.files):
        parser.error("give one weight for each file")
    return flags


def main() -> int:
    flags = parse_flags()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    model = Gpt(CONTEXT, width=64, heads=4, layers=2, dropout=0.1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    relight.seed_all(1)

    # Lanes make the batches independent of the ranks, and streams do that for the gradients.
    weights = dict(zip(flags.files, flags.weights, strict=True))
    make_lane = functools.partial(PackedText, weights, row=CONTEXT + 1, buffer=100)
    streams = relight.Streams(LANES, seed=1)
    loader = relight.DataLoader(
        make_lane, lanes=LANES, global_batch=24, num_workers=flags.workers, streams=streams
    )

    run = relight.Run(flags.dir, save_every=50, stop_at_step=flags.stop_after)
    run.track(model=model, optimizer=optimizer, loader=loader, streams=streams)
    run.resume(world="lenient", require_exact=True)
    while run.step < flags.steps:
        loss = streams.backward(run, model, next(loader), model)
        optimizer.step()
        if (run.step + 1) % 10 == 0 and relight.rank() == 0:
            print(f"step {run.step + 1}: loss {loss:.5f}", flush=True)
        if run.end_step().stop:
            break
    return run.finish()


if __name__ == "__main__":
    sys.exit(main())
