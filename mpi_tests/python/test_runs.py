"""Errors, signals, background saves and streams, where ranks must agree."""

import itertools
import os
import signal
import threading
from contextlib import closing

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

import relight


def test_the_whole_job_takes_part_by_the_launchers_own_means(path):
    assert (relight.rank(), relight.world_size()) == (dist.get_rank(), 4)
    assert relight.world_size("self") == 1
    if not relight._core.has_mpi:
        with pytest.raises(relight.UsageError, match="needs a source build"):
            relight.save(path, {}, io="collective")
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        with pytest.raises(relight.UsageError, match="needs an MPI communicator"):
            relight.save(path, {}, io="collective")
    else:
        assert relight.save(path, {}, io="collective").io == "collective"


def test_one_ranks_exception_is_the_same_error_on_all(ranks, path):
    class Moody:
        def state_dict(self):
            return {"share": 1 / (relight.rank() - 2)}

        def load_state_dict(self, state): ...

    for job in ranks(4):
        with pytest.raises(relight.CallbackError) as caught:
            relight.save(path, {"moody": Moody()})
        error = caught.value
        assert str(error) == "rank 2: moody: ZeroDivisionError: division by zero"
        assert (error.rank, error.on_every_rank) == (2, True)
        assert isinstance(error.__cause__, ZeroDivisionError) == (job.rank == 2)
        with pytest.raises(relight.IoError, match="No such file"):
            relight.save(path / "below", {})
        assert relight.save(path, {"fine": 1}).path == path


def test_a_signal_on_one_rank_stops_all_at_one_step(ranks, directory):
    for job in ranks(4):
        run = relight.Run(directory).track(progress={})
        run.resume()
        while not run.end_step().stop:
            if job.rank == 3 and run.step == 5:
                signal.raise_signal(signal.SIGUSR1)
        assert len(set(job.gather(run.step))) == 1 and run.step <= 7
        assert run.finish() == 75
        assert relight.load(directory / "last.h5", {"progress": {}}).step == run.step


@pytest.mark.parametrize("overlapped", [False, True])
def test_background_saves_beside_the_jobs_own_collectives(directory, overlapped):
    torch.manual_seed(0)
    model = nn.Linear(200, 200)
    optimizer = torch.optim.Adam(model.parameters())
    columns = relight.Shard(torch.zeros(50, 3), (50, 12), (0, 3 * relight.rank()))
    run = relight.Run(directory, save_every=2, background=relight.Background(overlapped=overlapped))
    run.track(model=model, optimizer=optimizer, columns=columns).resume()
    weights = {}
    while run.step < 12:
        model(torch.ones(200)).sum().backward()
        dist.all_reduce(model.weight.grad)
        optimizer.step()
        columns.local += 1
        run.end_step()
        weights[run.step] = model.weight.detach().clone()
    assert run.finish() == 0
    for step in range(2, 13, 2):
        saved = relight.load(relight.find_checkpoint(f"{directory}@{step}"))
        assert saved["model"]["weight"].equal(weights[step])
        assert saved["columns"].unique().tolist() == [step]


def test_two_groups_save_in_the_background_at_once(ranks, directory):
    for job in ranks(4):
        first = relight.save_async(directory / "a.h5", {"t": torch.ones(10)})
        with closing(relight.Run(directory / "run", save_every=1, background=True)) as run:
            run.track(t=torch.ones(3)).resume()
            run.end_step()
            second = relight.save_async(directory / "b.h5", {"t": torch.ones(9)}, comm=job.comm)
            assert run.finish() == 0
        assert first.wait().file_bytes and second.wait().file_bytes


def test_streams_give_the_same_bits_on_any_ranks(ranks, directory):
    class Noisy:
        def __len__(self):
            return 23

        def __getitem__(self, index):
            return torch.full((4,), index / 23) + torch.randn(4)

    def train(job, folder, until):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
        model.unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
        optimizer = torch.optim.AdamW(model.parameters())
        streams = relight.Streams(5, seed=1, comm=job.comm)
        loader = relight.DataLoader(Noisy(), global_batch=12, streams=streams, comm=job.comm)
        run = relight.Run(directory / folder, comm=job.comm)
        run.track(model=model, optimizer=optimizer, loader=loader, streams=streams)
        run.resume(world="lenient", require_exact=True)
        while run.step < until:
            batch = next(loader)
            assert streams.sum(run, batch, len)[0] == batch.samples
            loss = streams.backward(run, model, batch, lambda x: model(x).square().sum())
            assert model.unused.grad is None
            optimizer.step()
            run.end_step()
        run.finish()
        return model.state_dict(), loss

    for size, until in [(4, 3), (3, 5), (1, 6), (2, 9)]:
        for job in ranks(size):
            elastic = train(job, "elastic", until)
    for job in ranks(1):
        calm = train(job, "calm", 9)
        torch.testing.assert_close(elastic, calm, rtol=0, atol=0)
        assert calm[0]["1.num_batches_tracked"] == 9


def test_ranks_in_different_calls_get_one_error(directory):
    run = relight.Run(directory, save_every=4).track(progress={})
    run.resume()
    with pytest.raises(relight.UsageError) as raised:
        for _ in range(6 if relight.rank() == 0 else 5):
            run.end_step()
        run.finish()
    assert "rank 1 called finish at step 5, rank 0 end_step at step 6" in str(raised.value)
    run.close()


def test_a_load_keeps_the_file_that_it_has_begun_with(directory):
    """A thread of rank 0 plays the job that replaces last.h5 all the time."""
    is_first, done = relight.rank() == 0, threading.Event()
    for step in (1, 2):
        relight.save(directory / f"{step}.h5", {"t": np.full(9, step)}, step=step)

    def replace():
        for step in itertools.cycle((1, 2)):
            os.link(directory / f"{step}.h5", directory / "next.h5")
            os.rename(directory / "next.h5", directory / "last.h5")
            if done.wait(0.0005):
                return

    if is_first:
        os.link(directory / "2.h5", directory / "last.h5")
        (job := threading.Thread(target=replace)).start()
    try:
        for io in ["auto", "direct", "gather"] * 15:
            report = relight.load(directory / "last.h5", state := {"t": np.zeros(9, int)}, io=io)
            assert state["t"].tolist() == [report.step] * 9
    finally:
        done.set()
        if is_first:
            job.join()
