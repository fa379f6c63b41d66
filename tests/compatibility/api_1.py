"""Uses all of the first release's Python API, and loads a file that it wrote. Never change it.

`api_1.py write FILE` made format_1/python.h5, and `api_1.py check FILE` must pass for ever, in an
empty directory.
"""

import argparse
import collections
import dataclasses
import enum
import pathlib
import random
import signal
import sys
import time
import types

import numpy as np
import torch

import relight


@dataclasses.dataclass
class Progress:
    best: float = 0


Phase = enum.Enum("Phase", "WARM COLD")
Pair = collections.namedtuple("Pair", "left right")

DATA = [
    {"b": 2**70, "a": (None, 1j, range(3), bytearray(b"a"))},
    {1: {2}, (3,): frozenset([4]), "py:x": collections.deque([5], 6)},
    [collections.OrderedDict(z=1), collections.Counter("a"), collections.defaultdict(int, a=1)],
    [argparse.Namespace(a=pathlib.Path("b")), types.SimpleNamespace(c=pathlib.PurePosixPath("d"))],
    [
        np.float32(0.5),
        torch.float16,
        torch.device("cpu"),
        torch.Size([1]),
        pathlib.PureWindowsPath("e"),
    ],
    [Progress(0.5), Phase.COLD, Pair(1, 2), np.arange(2), torch.arange(2)],
]


def state_of(number):
    """All that it holds is exact in floating point, so the same on any machine."""
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=number + 1)
    for parameter in model.parameters():
        parameter.data.fill_(number)
        if number:
            moments = {name: parameter.detach() + 1 for name in ("exp_avg", "exp_avg_sq")}
            optimizer.state[parameter] = moments | {"step": torch.tensor(3.0)}
    sampler = relight.Sampler(
        10, global_batch=3, seed=number, order="torch", tail="pad", comm="self"
    )
    for _ in range(number):
        next(sampler)
    relight.seed_all(number, comm="self")
    return {
        "model": relight.Renamed(model, key=lambda key: f"layer.{key}"),
        "optimizer": optimizer,
        "sampler": sampler,
        "data": DATA if number else [Progress(), Phase.WARM, Pair(0, 0)],
        "array": np.full(2, number),
        "own": relight.PerRank(state=[number]),
        "shard": relight.Shard(local=torch.full([2], number), shape=[2], offset=[0]),
        "dice": [np.random.default_rng(number), np.random.Generator(np.random.Philox(number))],
    }


def summary_of(state):
    optimizer = state["optimizer"].state_dict()
    moments = [sorted(fields.items()) for fields in optimizer["state"].values()]
    draws = [random.random(), np.random.rand(), torch.rand(1).item()]
    draws += [(dice.random(), dice.spawn(1)[0].random()) for dice in state["dice"]]
    model = state["model"].module.state_dict()
    rest = [
        state["data"],
        state["array"],
        state["own"].state,
        state["shard"].local,
        next(state["sampler"]),
    ]
    return repr([model, moments, optimizer["param_groups"][0]["lr"], draws, rest])


def check_the_file(path):
    expected, state = summary_of(state_of(5)), state_of(0)
    report = relight.load(
        path,
        state,
        comm="self",
        only=None,
        world="strict",
        keys="strict",
        renames={},
        verify="first",
        new_ranks="copy_rank_0",
        require_exact=False,
        io="gather",
        tuning=None,
    )
    assert summary_of(state) == expected
    assert (report.step, report.saved_world_size, report.io, str(report.path)) == (
        7,
        1,
        "gather",
        path,
    )
    assert (
        not (report.missing or report.unused or report.remapped)
        and report.restored
        and report.generators
    )
    assert report.seconds and report.phase_seconds and report.exact == (not report.inexact_because)
    assert type(relight.load(path, only=["array"])["array"]) is np.ndarray


def use_one_file():
    tuning = relight.IoTuning(
        alignment_bytes=8192, threads=1, hints={}, visibility_timeout=1, collective_timeout=9
    )
    options = {"comm": None, "step": 1, "io": "direct", "compare_replicas": True, "tuning": tuning}
    report: relight.SaveReport = relight.save("a.h5", {"t": torch.ones(1)}, **options)
    assert report.finite and report.file_bytes and not report.differing and report.stall_seconds
    pending: relight.PendingSave = relight.save_async(
        "a.h5", {}, overlapped=True, when_busy="skip", memory_bytes=1 << 20, **options
    )
    pending.fence()
    assert not pending.skipped and pending.wait().step == 1 and pending.ready()
    torch.save({"w": torch.ones(1)}, "a.pt")
    assert relight.convert("a.pt", "b.h5", name="net").path.name == "b.h5"
    kinds = [
        relight.UsageError,
        relight.IoError,
        relight.DamagedError,
        relight.IncompatibleError,
        relight.CallbackError,
    ]
    assert all(issubclass(kind, relight.Error) for kind in kinds)
    try:
        relight.load("absent.h5")
    except OSError as error:
        assert error.on_every_rank and error.rank == 0


def use_a_run():
    pathlib.Path("a.json").write_text('{"lr": 1}')
    config = relight.Config.read("a.json", overrides=["lr=2"])
    assert config["lr"] == relight.Config({"lr": 1}, overrides=["lr=2"])["lr"]
    signals = relight.Signals(stop=[signal.SIGUSR1], save=[signal.SIGUSR2])
    relight.catch_signals(signals)
    run = relight.Run(
        "run",
        comm=None,
        save_every=relight.Interval(steps=1, seconds=60),
        save_at=[1],
        stop_at_step=2,
        keep=relight.Keep(last=1, best=1, metric="loss", higher_is_better=False, promote_every=2),
        recovery=relight.Recovery(every=9, directory="scratch"),
        background=relight.Background(overlapped=True, when_busy="wait", memory_bytes=None),
        signals=signals,
        end_time=time.time() + 1e5,
        end_margin=1,
        file_name="{epoch}-{step}.h5",
        config=config,
        architecture="a",
        trial="b",
        io="auto",
        compare_replicas=True,
        tuning=None,
        lock_timeout=1,
    )
    model, streams = torch.nn.Linear(1, 1), relight.Streams(2, seed=1, comm=None)
    loader = relight.DataLoader(
        torch.ones(4, 1),
        global_batch=2,
        seed=1,
        order="streaming",
        tail="uneven",
        num_workers=0,
        collate_fn=torch.stack,
        streams=streams,
        comm=None,
        pin_memory=False,
    )
    run.track({"model": model}, loader=loader, streams=streams)
    resumed: relight.ResumeReport = run.resume(
        start="latest",
        world="lenient",
        keys="lenient",
        renames=None,
        verify="while_reading",
        new_ranks="fresh_streams",
        require_exact=False,
        initial_weights=None,
        weights=["model"],
    )
    assert not (
        resumed.resumed or resumed.step or resumed.load or resumed.skipped or resumed.changed_config
    )
    for step in loader:
        assert isinstance(step, relight.StreamBatches) and step.samples == len(step.batches) == 2
        loss = streams.backward(run, model, step, summed_loss=lambda batch: model(batch).sum())
        with run.random_scope(seed=1):
            run.report(
                {"count": streams.sum(run, step, numbers=len, size=1)[0]}, loss=loss - run.step
            )
        run.fence()
        assert not run.stop_requested()
        result: relight.StepResult = run.end_step()
    saved: relight.Saved = run.save()
    best: relight.RankedCheckpoint = saved.best
    assert result.stop and result.saved.permanent and (best.step, best.metric) == (2, loss - 1)
    assert (run.epoch, loader.epoch, loader.samples_seen, len(loader), len(loader.dataset)) == (
        1,
        1,
        4,
        2,
        4,
    )
    assert streams.split([7, 8]).batches == {0: [7], 1: [8]} and run.finish() == 75
    run.close()
    assert relight.find_checkpoint("run@best").samefile(best.path)


if sys.argv[1] == "write":
    relight.save(sys.argv[2], state_of(5), step=7)
else:
    relight.set_log_handler(lambda level, line: print(level, line))
    assert (relight.rank(), relight.world_size(comm="self")) == (0, 1) and relight.__version__
    check_the_file(sys.argv[2])
    use_one_file()
    use_a_run()
