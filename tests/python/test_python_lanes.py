"""Lanes on one rank. Plain counting and an uninterrupted run are the oracles."""

import collections
import dataclasses
import enum
import itertools
import pickle
import random

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import relight
from lanes import Shuffled, counted_batches
from relight._data.packing import pack, unpack
from resuming import Launch, assert_exact, assert_told, with_stops


def uneven(lane, lanes):
    return Shuffled(1000 * lane, 7 + 29 * lane)


def taking(make_lane, steps=30, **options):
    def program(launch):
        loader = relight.DataLoader(make_lane, **{"lanes": 3, "global_batch": 5} | options)
        launch.start(loader=loader, seen=(seen := []))
        for _ in launch.steps(steps):
            seen += [next(loader), torch.rand(())]
        return seen

    return program


@pytest.mark.parametrize(("workers", "batch"), [(0, 5), (2, 5), (0, 2), (1, 100)])
def test_lanes_that_run_dry_give_each_sample_once(workers, batch):
    loader = relight.DataLoader(uneven, lanes=3, global_batch=batch, num_workers=workers)
    epochs = [[sorted(one.tolist()) for one in loader] for _ in loader.epochs(2)]
    batches = epochs[0] + epochs[1]
    assert batches == list(itertools.islice(counted_batches(uneven, 3, batch), len(batches)))
    for epoch in epochs:
        assert sorted(itertools.chain(*epoch)) == sorted(n for k in range(3) for n in uneven(k, 3))
    assert isinstance(loader, relight.DataLoader)
    assert (loader.epoch, loader.samples_seen) == (2, 216)


def test_drop_last_ends_the_epoch_with_the_first_lane():
    loader = relight.DataLoader(uneven, lanes=3, global_batch=6, drop_last=True)
    assert [len(batch) for batch in loader] == [6, 6, 6]


def noisy(lane, lanes):
    for _ in range(40 + 10 * lane):
        yield torch.tensor([random.random(), np.random.rand(), torch.rand(()), lane])


def masked(samples):
    return torch.stack(samples) * torch.rand(len(samples), 1)


@pytest.mark.parametrize("make_lane", [uneven, noisy])
def test_a_resume_is_exact_with_any_workers(tmp_path, make_lane):
    collate = masked if make_lane is noisy else None
    results = [
        assert_exact(
            taking(make_lane, 50, num_workers=workers, collate_fn=collate),
            tmp_path / str(workers),
            stops=(1, 2, 11, 29, 30, 38, 39),
        )
        for workers in (0, 2)
    ]
    assert_close(*results, rtol=0, atol=0)


def test_lanes_and_epochs_draw_other_numbers():
    loader = relight.DataLoader(noisy, lanes=3, global_batch=5)
    numbers = torch.cat([*loader, *loader])[:, :3].flatten().tolist()
    assert len(set(numbers)) == len(numbers) == 900


def test_a_state_is_asked_for_only_by_a_save_and_spares_the_replay(tmp_path):
    made, asked = [], []

    class Counting(Shuffled):
        def state_dict(self):
            asked.append(1)
            return self.state

    def make_lane(lane, lanes):
        made.append(Counting(10**6 * lane, 10**6))
        return made[-1]

    saved, resumed = (relight.DataLoader(make_lane, lanes=2, global_batch=50) for _ in range(2))
    for _ in range(100):
        next(saved)
    assert not asked
    relight.save(tmp_path / "lanes.h5", {"loader": saved})
    relight.load(tmp_path / "lanes.h5", {"loader": resumed})
    assert torch.equal(next(resumed), next(saved))
    assert len(asked) == 2 and max(lane.produced for lane in made[2:]) <= 48


def test_saves_at_every_step_do_not_let_the_readers_run_away(tmp_path):
    made = []
    loader = relight.DataLoader(
        lambda *_: made.append(Shuffled(0, 10**6)) or made[0], lanes=1, global_batch=1
    )
    for _ in range(40):
        next(loader)
        relight.save(tmp_path / "lanes.h5", {"loader": loader})
    assert made[0].produced <= 40 + 20 + 32


class Forgetful(Shuffled):
    def state_dict(self):
        return self.state | {"buffer": []}


class Opaque(Shuffled):
    def state_dict(self):
        return self.state | {"file": object()}


@pytest.mark.parametrize(("kind", "text"), [(Forgetful, "other samples"), (Opaque, "object")])
def test_a_state_that_is_no_good_is_named_and_replaced_by_a_replay(tmp_path, kind, text):
    program = taking(lambda lane, _: kind(1000 * lane, 200), 60, num_workers=1)
    result, told, _ = with_stops(program, tmp_path / "stopped", (10, 45))
    assert_close(result, Launch(tmp_path / "straight")(program))
    assert any(text in line and "replays" in line for line in told)


def test_samples_that_cannot_be_stored_are_read_again(tmp_path):
    class Boxed(Shuffled):
        def __iter__(self):
            return (itertools.repeat(number) for number in super().__iter__())

    def opened(samples):
        return list(map(next, samples))

    program = taking(lambda lane, _: Boxed(1000 * lane, 200), 60, collate_fn=opened)
    assert_exact(program, tmp_path, stops=(3, 25, 26, 50))


def test_the_state_of_an_iterator_serves_too(tmp_path):
    class Counter:
        number = steps = 0

        def __next__(self):
            self.number, Counter.steps = self.number + 1, Counter.steps + 1
            return self.number

        def __iter__(self):
            return self

        def state_dict(self):
            return self.number

        def load_state_dict(self, state):
            self.number = state

    class Source:
        def __iter__(self):
            return Counter()

    assert_exact(taking(lambda *_: Source(), 400, lanes=1), tmp_path, stops=(390,))
    assert Counter.steps < 2 * 2000 + 100


def test_data_that_has_changed_is_named(tmp_path):
    launches = itertools.count()

    def program(launch):
        first = 1000 * next(launches)
        return taking(lambda lane, _: range(first, first + 500), 60)(launch)

    assert_told(program, tmp_path, "has given other samples", stops=(2, 40))


def test_a_lane_that_raises_loses_nothing(tmp_path):
    failures = [OSError("the disk is away")]

    def make_lane(lane, lanes):
        for number in range(100 * lane, 100 * lane + 50):
            if number == 140 and failures:
                raise failures.pop()
            yield number

    loader, seen = relight.DataLoader(make_lane, lanes=2, global_batch=4), []
    with pytest.raises(relight.CallbackError, match="the disk is away"):
        for batch in loader:
            seen += batch.tolist()
    relight.save(tmp_path / "lanes.h5", {"loader": loader})
    seen += torch.cat(list(loader)).tolist()
    assert sorted(seen) == [*range(50), *range(100, 150)]


def test_a_long_replay_shows_its_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("relight._data.lane_reader._SLICE_SECONDS", 0)
    monkeypatch.setattr("relight._core.inform", (lines := []).append)
    assert_exact(taking(noisy), tmp_path, stops=(25,))
    assert "[----" in lines[0] and "####] 125 of 125" in lines[-1]


def test_a_stop_at_an_epochs_last_batch_and_the_runs_epoch(tmp_path):
    def program(launch):
        loader = relight.DataLoader(lambda lane, _: range(lane + 3), lanes=2, global_batch=4)
        run = launch.start(loader=loader, seen=(seen := []))
        for epoch in loader.epochs(3):
            for batch in loader:
                seen.append([run.epoch, *batch.tolist()])
                if run.end_step().stop:
                    return run.finish()
            seen.append([epoch])
        return seen

    assert [one[0] for one in assert_exact(program, tmp_path, range(1, 7))] == sorted([0, 1, 2] * 3)


def test_what_cannot_work_is_refused(tmp_path):
    for options, text in [
        ({"lanes": 0}, "lanes must be"),
        ({"lanes": 2.5}, "lanes must be"),
        ({"global_batch": 0}, "global_batch must be"),
        ({"shuffle": True}, "takes no shuffle"),
    ]:
        with pytest.raises(relight.UsageError, match=text):
            relight.DataLoader(uneven, **{"lanes": 2, "global_batch": 2} | options)
    with pytest.raises(relight.UsageError, match="pass a function"):
        relight.DataLoader([1, 2], lanes=2, global_batch=2)
    with pytest.raises(relight.UsageError, match="single batch"):
        next(relight.DataLoader(lambda *_: [], lanes=2, global_batch=2))
    Launch(tmp_path, stop=2)(taking(uneven))
    with pytest.raises(relight.IncompatibleError, match="had 3 lanes and now has 4"):
        Launch(tmp_path)(taking(uneven, lanes=4))


def test_lanes_that_are_not_tracked_are_named(tmp_path):
    def program(launch):
        loader = relight.DataLoader(uneven, lanes=2, global_batch=2)
        launch.start(seen=(seen := []))
        seen += (next(loader) for _ in launch.steps(4))
        return seen

    assert_told(program, tmp_path, "relight.DataLoader is in use")


Pair = collections.namedtuple("Pair", "first second")
Color = enum.Enum("Color", "red green")


@dataclasses.dataclass(frozen=True)
class Row:
    text: str


def test_what_a_state_may_hold_comes_back():
    plain = [
        {1: (2.5, None), "a": {b"x"}, "big": 2**70},
        collections.deque([1], 5),
        collections.defaultdict(list, a=[1]),
        collections.OrderedDict(b=1, a=2),
        Pair(Row("é"), Color.green),
        np.float16(3),
    ]
    assert repr(unpack(pack(plain))) == repr(plain)
    numbers = [torch.ones(2, 3).t(), torch.ones((), dtype=torch.bfloat16), torch.ones(0), np.eye(2)]
    assert_close(unpack(pack(numbers)), numbers)
    dice = [random.Random(1), np.random.default_rng(1), np.random.RandomState(1)]
    assert [one.random() for one in unpack(pack(dice))] == [one.random() for one in dice]
    assert torch.equal(unpack(pack(own := torch.Generator())).get_state(), own.get_state())


def test_a_state_cannot_make_a_load_run_anything():
    with pytest.raises(relight.IncompatibleError, match=r"builtins\.print"):
        unpack(pickle.dumps(print))
