"""Data through stops, resizes and other workers. Plain counting gives the batches to expect."""

import functools
import itertools
import os
import random
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import data

import relight

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/python"))
from lanes import Shuffled, counted_batches

pytestmark = pytest.mark.filterwarnings("ignore")
SEQUENCES = int(os.environ.get("RELIGHT_SEQUENCES", "6"))


def stateful(lengths, lane, lanes):
    return Shuffled(1000 * lane, lengths[lane])


def generated(lengths, lane, lanes):
    yield from Shuffled(1000 * lane, lengths[lane])


def draw_data(dice, batch):
    """A function that makes the loader, and the global batches that it is to give."""
    if (kind := dice.choice([stateful, stateful, generated, "mixture"])) == "mixture":
        sources = [
            range(1000 * n, 1000 * n + dice.randint(1, 60)) for n in range(dice.randint(1, 5))
        ]
        weights = [dice.random() for _ in sources]
        make = functools.partial(
            relight.DataLoader, sources, weights=weights, global_batch=batch, tail="uneven"
        )
        return make, (sorted(one.tolist()) for one in make(comm="self"))
    lengths = [dice.randint(1, 90), *(dice.randint(0, 90) for _ in range(dice.randint(0, 11)))]
    make_lane = functools.partial(kind, lengths)
    make = functools.partial(relight.DataLoader, make_lane, lanes=len(lengths), global_batch=batch)
    return make, counted_batches(make_lane, len(lengths), batch)


@pytest.mark.parametrize("number", range(SEQUENCES))
def test_each_global_batch_is_that_of_an_uninterrupted_run(ranks, path, number):
    dice = random.Random(f"{os.environ.get('RELIGHT_SEED', 1)} {number}")
    make, expected = draw_data(dice, dice.randint(1, 30))
    for launch in range(dice.randint(2, 5)):
        size, workers, steps = dice.randint(1, 4), dice.randint(0, 3), dice.randint(1, 25)
        wanted = list(itertools.islice(expected, steps))
        for job in ranks(size):
            state = {"loader": make(num_workers=workers, comm=job.comm)}
            if launch:
                relight.load(path, state, comm=job.comm, world="lenient")
            own = [next(state["loader"]) for _ in range(steps)]
            relight.save(path, state, comm=job.comm)
            parts = job.gather([[] if batch is None else batch.tolist() for batch in own])
            assert [sorted(itertools.chain(*step)) for step in zip(*parts, strict=True)] == wanted


def test_an_epoch_ends_on_all_ranks_at_one_step(ranks):
    for job in ranks(4):
        make_lane = functools.partial(generated, [3, 0, 40])
        loader = relight.DataLoader(make_lane, lanes=3, global_batch=6, comm=job.comm)
        assert job.gather(len(list(loader))) == [20] * 4
        assert (loader.epoch, loader.samples_seen) == (1, 43)


def test_a_lanes_error_and_other_options_reach_every_rank(ranks):
    for job in ranks(3):
        loader = relight.DataLoader(
            lambda lane, _: [1 / (lane - 2)], lanes=3, global_batch=3, comm=job.comm
        )
        with pytest.raises(relight.CallbackError, match="ZeroDivisionError") as caught:
            next(loader)
        assert caught.value.rank == 2 and caught.value.on_every_rank
        with pytest.raises(relight.UsageError, match="options to a loader with lanes"):
            relight.DataLoader(range, lanes=3 + job.rank, global_batch=3, comm=job.comm)


@pytest.mark.parametrize("count", [5, 3, 8])
def test_lanes_with_streams_give_the_same_weights(ranks, directory, count):
    def train(job, where, stop=None):
        torch.manual_seed(1)
        model = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Dropout(0.3))
        optimizer = torch.optim.Adam(model.parameters())
        streams = relight.Streams(count, comm=job.comm)
        loader = relight.DataLoader(
            functools.partial(stateful, [9, 30, 2, 17, 11]),
            lanes=5,
            global_batch=12,
            collate_fn=lambda samples: torch.tensor(samples)[:, None] * torch.rand(()) / 1000,
            streams=streams,
            comm=job.comm,
        )
        run = relight.Run(directory / where, comm=job.comm, stop_at_step=stop)
        run.track(model=model, optimizer=optimizer, loader=loader, streams=streams)
        run.resume(world="lenient", require_exact=True)
        while run.step < 18:
            streams.backward(run, model, next(loader), lambda x: model(x).square().sum())
            optimizer.step()
            if run.end_step().stop:
                break
        run.finish()
        return model[0].weight

    for size, stop in [(4, 3), (3, 9), (2, 14)]:
        for job in ranks(size):
            train(job, "resized", stop)
    for job in ranks(1):
        assert torch.equal(train(job, "resized"), train(job, "straight"))


def test_a_distributed_sampler_goes_on_at_the_same_place_on_other_ranks(ranks, path):
    order = torch.randperm(50, generator=torch.Generator().manual_seed(1)).tolist()
    done = 0
    for size, steps in [(2, 2), (3, 2), (3, 1), (4, None)]:
        for job in ranks(size):
            sampler = data.DistributedSampler(order, size, job.rank)
            loader = relight.resumable(
                data.DataLoader(range(50), 2, sampler=sampler), comm=job.comm
            )
            if done:
                relight.load(path, {"loader": loader}, comm=job.comm, world="lenient")
            else:
                sampler.set_epoch(1)
            batches = iter(loader)
            own = [batch.tolist() for batch in itertools.islice(batches, steps)]
            relight.save(path, {"loader": loader}, comm=job.comm)
            parts = job.gather(own)
            assert len({len(part) for part in parts}) == 1
            for step, batch in enumerate(zip(*parts, strict=True)):
                wanted = order[done + 2 * size * step :][: 2 * size]
                assert set(wanted) <= set(itertools.chain(*batch))
            assert steps or len(own) == 3
        done += 2 * size * (steps or 0)


def test_a_loader_that_has_no_global_order_says_what_a_resize_does(ranks, path):
    for size in (2, 1):
        for job in ranks(size):
            share = range(job.rank, 40, size)
            loader = relight.resumable(data.DataLoader(share, 2), comm=job.comm)
            if size == 2:
                next(loader)
                relight.save(path, {"loader": loader}, comm=job.comm)
                continue
            report = relight.load(path, {"loader": loader}, comm=job.comm, world="lenient")
            assert any("skips 2 batches" in one and "lost" in one for one in report.inexact_because)
            assert next(loader).tolist() == [4, 5]
