"""`relight.resumable`. The loader without it, and an uninterrupted run, are the oracles."""

import itertools
import random
import traceback

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

import relight
from lanes import Shuffled
from resuming import Launch, assert_exact, assert_told

pytestmark = pytest.mark.filterwarnings("ignore")


class Augmented(data.Dataset):
    def __init__(self, size=14):
        self.size, self.dice = size, np.random.default_rng(5)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        draws = [random.random(), np.random.rand(), torch.rand(()), self.dice.random()]
        return torch.tensor([index, *draws])


class LazilySeeded(Augmented):
    def __init__(self):
        self.size, self.dice = 14, None

    def __getitem__(self, index):
        self.dice = self.dice or np.random.default_rng(data.get_worker_info().seed)
        return super().__getitem__(index)


class Reshuffling(data.Sampler):
    """Each epoch's order follows from the last one's, and it draws as it goes."""

    def __init__(self):
        self.indices, self.epoch = list(range(14)), 0

    def __iter__(self):
        self.epoch += 1
        random.shuffle(self.indices)
        for index in self.indices:
            yield (index + self.epoch * int(np.random.rand() < 0.5)) % 14


class Stream(data.IterableDataset):
    def __init__(self):
        self.files = [0, 1, 2, 3]

    def __iter__(self):
        info = data.get_worker_info()
        random.shuffle(self.files)
        for file in self.files[info.id :: info.num_workers] if info else self.files:
            yield from (10 * file + number + random.random() for number in range(3))


class StatefulStream(Shuffled, data.IterableDataset):
    def __iter__(self):
        yield from super().__iter__()
        self.state["next"] = 0


def seeded(seed):
    return torch.Generator().manual_seed(seed)


WORKERS = {"num_workers": 2}
PERSISTENT = WORKERS | {"persistent_workers": True}
LOADERS = {
    "shuffled": lambda: data.DataLoader(Augmented(), 3, shuffle=True),
    "own generator": lambda: data.DataLoader(range(14), 3, shuffle=True, generator=seeded(1)),
    "no batches": lambda: data.DataLoader(torch.arange(5), None, shuffle=True),
    "weighted": lambda: data.DataLoader(
        range(3), 3, sampler=data.WeightedRandomSampler([1, 2, 3], 14)
    ),
    "distributed": lambda: data.DataLoader(
        Augmented(28), 3, sampler=data.DistributedSampler(range(28), 2, 1)
    ),
    "own sampler": lambda: data.DataLoader(range(14), 3, sampler=Reshuffling()),
    "workers": lambda: data.DataLoader(Augmented(), 3, shuffle=True, **WORKERS),
    "persistent": lambda: data.DataLoader(Augmented(), 3, shuffle=True, **PERSISTENT),
    "seeded on demand": lambda: data.DataLoader(LazilySeeded(), 3, shuffle=True, **PERSISTENT),
    "stream": lambda: data.DataLoader(Stream(), 3),
    "stream, workers": lambda: data.DataLoader(Stream(), 3, **WORKERS),
    "stream, persistent": lambda: data.DataLoader(Stream(), 3, **PERSISTENT),
    "torchdata": lambda: StatefulDataLoader(Augmented(), 3, shuffle=True),
    "torchdata, workers": lambda: StatefulDataLoader(Augmented(), 3, shuffle=True, **WORKERS),
    "torchdata, persistent": lambda: StatefulDataLoader(Augmented(), 3, True, **PERSISTENT),
    "torchdata, stream": lambda: StatefulDataLoader(StatefulStream(0, 14, 4), 3),
    "torchdata, random stream": lambda: StatefulDataLoader(Stream(), 3, **WORKERS),
    "any iterable": Stream,
}


def training(make, wrap=relight.resumable, draw=lambda: torch.rand(()), inner=iter):
    def program(launch):
        loader = wrap(make())
        tracked = {"loader": loader} if wrap is relight.resumable else {}
        run = launch.start(seen=(seen := []), **tracked)
        for epoch in range(getattr(loader, "epoch", 0), 3):
            getattr(getattr(loader, "sampler", None), "set_epoch", int)(epoch)
            for batch in inner(loader):
                seen += [batch, draw()]
                if run.end_step().stop:
                    return run.finish()
            seen.append(epoch)
        return seen

    return program


@pytest.mark.parametrize("kind", LOADERS)
def test_it_gives_the_loaders_batches_through_any_stops(tmp_path, kind):
    resumed = assert_exact(training(LOADERS[kind]), tmp_path, stops=(1, 4, 5, 8, 11))
    assert_close(resumed, Launch(None)(training(LOADERS[kind], lambda it: it)), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["own sampler", "stream", "any iterable"])
def test_the_program_may_draw_from_the_generators_that_the_loader_uses(tmp_path, kind):
    program = training(LOADERS[kind], draw=lambda: random.random() + np.random.rand())
    assert_exact(program, tmp_path, stops=(2, 3, 7))


@pytest.mark.parametrize(("options", "most"), [({}, 1), (WORKERS, 7), (PERSISTENT, 7)])
def test_it_skips_without_fetching_also_with_augmentation(tmp_path, options, most):
    fetched = torch.zeros(60).share_memory_()

    class Counted(Augmented):
        def __getitem__(self, index):
            fetched[index] += 1
            return super().__getitem__(index)

    def make():
        return relight.resumable(data.DataLoader(Counted(60), shuffle=True, **options))

    loader = make()
    for _ in range(60 + 41):
        next(loader)
    relight.save(tmp_path / "loader.h5", {"loader": loader})
    expected = [next(loader) for _ in range(19)]
    fetched.zero_()
    relight.load(tmp_path / "loader.h5", {"loader": (resumed := make())})
    assert torch.equal(next(resumed), expected[0])
    assert 1 <= fetched.sum() <= most


def test_torchdatas_own_state_spares_the_replay_and_others_show_theirs(tmp_path, monkeypatch):
    monkeypatch.setattr("relight._core.inform", (lines := []).append)
    for kind in (StatefulDataLoader, data.DataLoader):
        saved, resumed = (relight.resumable(kind(StatefulStream(0, 500), 2)) for _ in range(2))
        for _ in range(100):
            next(saved)
        relight.save(tmp_path / "loader.h5", {"loader": saved})
        relight.load(tmp_path / "loader.h5", {"loader": resumed})
        assert torch.equal(next(resumed), next(saved))
        assert (resumed.dataset.produced < 5) == (not lines) == (kind is StatefulDataLoader)
    assert "[----" in lines[0] and "####] 100 of 100 batches" in lines[-1]


@pytest.mark.parametrize("kind", ["shuffled", "persistent", "stream, persistent"])
def test_epochs_that_are_cut_short(tmp_path, kind):
    def program(launch):
        loader = relight.resumable(LOADERS[kind]())
        run = launch.start(loader=loader, seen=(seen := []))
        for _ in range(loader.epoch, 4):
            seen += itertools.islice(loader, 2)
            if run.end_step().stop:
                return run.finish()
        return [*seen, run.step]

    assert assert_exact(program, tmp_path, stops=(1, 3))[-1] == 4


def test_a_look_at_a_batch_is_no_epoch(tmp_path):
    def program(launch):
        loader = relight.resumable(data.DataLoader(range(8), 2, generator=torch.Generator()))
        next(iter(loader))
        run = launch.start(loader=loader, seen=(seen := []))
        next(iter(loader))
        for epoch in loader.epochs(2):
            for batch in loader:
                seen.append([epoch, run.epoch, *batch.tolist()])
                if run.step % 4 == 2:
                    next(iter(loader))
                if run.end_step().stop:
                    return run.finish()
        return seen

    expected = [[epoch, epoch, n, n + 1] for epoch in range(2) for n in range(0, 8, 2)]
    assert assert_exact(program, tmp_path, stops=(1, 3, 5)) == expected


def test_a_batch_that_raises_has_had_its_turn(tmp_path):
    def collate(samples):
        return 6 / (samples[0] - 2)

    def program(launch):
        loader = relight.resumable(data.DataLoader(range(8), collate_fn=collate, **WORKERS))
        batches = iter(loader)
        launch.start(loader=loader, seen=(seen := []))
        for _ in launch.steps(6):
            try:
                seen.append(next(batches))
            except ZeroDivisionError as error:
                traceback.clear_frames(error.__traceback__)  # in a cycle, workers end slowly
                seen.append(next(batches))
        return seen

    assert_exact(program, tmp_path, stops=(3, 4))


def test_a_load_in_the_middle_of_a_loop_takes_it_back(tmp_path):
    loader = relight.resumable(LOADERS["own sampler"]())
    next(loader)
    relight.save(tmp_path / "loader.h5", {"loader": loader})
    expected = [next(loader) for _ in range(12)]
    relight.load(tmp_path / "loader.h5", {"loader": loader})
    assert_close([next(loader) for _ in range(12)], expected)


def test_another_batch_size_goes_on_at_the_same_sample(tmp_path):
    def make(size):
        return relight.resumable(data.DataLoader(range(20), size, shuffle=True))

    seen = next(loader := make(3)).tolist()
    for size in (4, 4, 5):
        relight.save(tmp_path / "loader.h5", {"loader": loader})
        report = relight.load(tmp_path / "loader.h5", {"loader": (loader := make(size))})
        seen += next(loader).tolist()
    assert "after the first 11 samples" in report.inexact_because[0]
    assert sorted(seen + next(loader).tolist()) == list(range(20))


def test_persistent_workers_keep_a_later_epochs_order_through_such_a_change(tmp_path):
    def make(size):
        return relight.resumable(data.DataLoader(range(20), size, shuffle=True, **PERSISTENT))

    list(loader := make(4))
    seen = next(loader).tolist()
    relight.save(tmp_path / "loader.h5", {"loader": loader})
    relight.load(tmp_path / "loader.h5", {"loader": (loader := make(8))})
    assert sorted(seen + torch.cat(list(loader)).tolist()) == list(range(20))


def test_a_seed_that_the_user_has_changed_is_named(tmp_path):
    def make(seed):
        sampler = data.DistributedSampler(range(20), 1, 0, seed=seed)
        return {"loader": relight.resumable(data.DataLoader(range(20), 2, sampler=sampler))}

    next((saved := make(1))["loader"])
    relight.save(tmp_path / "loader.h5", saved)
    report = relight.load(tmp_path / "loader.h5", resumed := make(2))
    assert report.overwritten_settings == ["loader.sampler.seed was 1 and is now 2"]
    assert torch.equal(next(resumed["loader"]), next(saved["loader"]))


class Counting(Augmented):
    calls = 0

    def __getitem__(self, index):
        self.calls += 1
        return self.calls


def test_a_dataset_that_counts_is_replayed_in_workers_and_else_named(tmp_path):
    assert_exact(training(lambda: data.DataLoader(Counting(), 3, **WORKERS)), tmp_path / "2", (8,))
    program = training(lambda: data.DataLoader(Counting(), 3))
    assert_told(program, tmp_path / "0", "dataset.calls changes", stops=(8,))


def test_other_workers_are_named_if_they_draw(tmp_path):
    def program(launch):
        workers = 2 if launch.is_first else 1
        return training(lambda: data.DataLoader(Augmented(), 3, num_workers=workers))(launch)

    assert_told(program, tmp_path, "had 2 workers and now has 1")


def test_one_that_is_not_tracked_is_named(tmp_path):
    program = training(LOADERS["shuffled"], lambda it: relight.resumable(it))

    def from_the_start(launch):
        return program(launch)[:4]

    Launch(tmp_path, stop=2)(program)
    (launch := Launch(tmp_path))(from_the_start)
    assert launch.report.load.inexact_because == [
        "a relight.resumable is in use and is not tracked"
    ]


def test_it_stands_in_for_the_loader():
    loader = relight.resumable(inner := data.DataLoader(range(7), 2))
    assert isinstance(loader, data.DataLoader) and relight.resumable(loader) is loader
    assert (len(loader), len(iter(loader)), loader.dataset) == (4, 4, inner.dataset)
    with pytest.raises(relight.UsageError, match="takes a loader"):
        relight.resumable(5)
    with pytest.raises(relight.UsageError, match="keeps its own position"):
        relight.resumable(data.DataLoader([1], batch_sampler=relight.Sampler(1, global_batch=1)))
