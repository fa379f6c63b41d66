"""Loaders and their workers. PyTorch's loader and an uninterrupted run are the oracles."""

import gc
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import relight
from resuming import Launch, assert_exact, assert_told


class Numbers(data.Dataset):
    shift = 0

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index + self.shift


def set_shift(worker):
    data.get_worker_info().dataset.shift += 10 * (worker + 1)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_see_the_dataset_as_pytorchs_do(persistent):
    options = {"num_workers": 2, "worker_init_fn": set_shift, "persistent_workers": persistent}

    def batches(make):
        loader, seen = make(dataset := Numbers()), []
        for epoch in range(3):
            dataset.shift = 100 * epoch
            seen += [batch.tolist() for batch in loader]
        return seen

    ours = batches(lambda it: relight.DataLoader(it, global_batch=2, order="sequential", **options))
    assert ours == batches(lambda it: data.DataLoader(it, 2, **options))


def test_each_worker_of_each_epoch_has_its_own_seed():
    def seeds(seed):
        loader = relight.DataLoader(
            range(2),
            global_batch=1,
            seed=seed,
            num_workers=2,
            collate_fn=lambda _: data.get_worker_info().seed,
        )
        return [next(loader) for _ in range(4)]

    assert seeds(1) == seeds(1) and len({*seeds(1), *seeds(2)}) == 8


def drawing(launch, batches, steps=7, **objects):
    """The batches, each with a number from the global generator."""
    launch.start(seen=(seen := []), **objects)
    iterator = iter(batches())
    for _ in launch.steps(steps):
        seen.append([*next(iterator).tolist(), torch.rand(()).item()])
    return seen


def endless(loader):
    while True:
        yield from loader


@pytest.mark.parametrize("workers", [0, 1])
def test_a_generator_that_the_dataset_draws_from_is_named(tmp_path, workers):
    class Noisy(Numbers):
        def __init__(self):
            self.transform = Numbers()
            self.transform.dice, self.unused = np.random.default_rng(1), random.Random(1)

        def __getitem__(self, index):
            return self.transform.dice.random()

    def program(launch):
        loader = relight.DataLoader(Noisy(), global_batch=2, num_workers=workers)
        return drawing(launch, lambda: endless(loader), loader=loader)

    assert_told(program, tmp_path, "dataset.transform.dice")


def test_an_attribute_that_the_workers_have_not_seen_is_named(tmp_path):
    def program(launch):
        loader = relight.DataLoader(Numbers(), global_batch=2, num_workers=1)
        launch.start(loader=loader, seen=(seen := []))
        for step in launch.steps(4):
            loader.dataset.shift = step
            seen.append(next(loader))
        return seen

    assert_told(program, tmp_path, "shift")


@pytest.mark.parametrize("kind", ["torch", "relight"])
def test_a_loader_that_is_not_tracked_is_named(tmp_path, kind):
    def program(launch):
        ours = relight.DataLoader(Numbers(), global_batch=2)
        loader = ours if kind == "relight" else data.DataLoader(Numbers(), 2)
        return drawing(launch, lambda: endless(loader))

    assert_told(program, tmp_path, "is not tracked")


@pytest.mark.parametrize(
    ("workers", "generator", "text"),
    [(1, True, "fetch ahead"), (0, False, "generator=torch.Generator()"), (0, True, None)],
)
def test_a_tracked_sampler_under_pytorchs_loader(tmp_path, workers, generator, text):
    def program(launch):
        sampler = relight.Sampler(64, global_batch=2)
        generator_of_its_own = torch.Generator() if generator else None
        loader = data.DataLoader(
            range(64), batch_sampler=sampler, num_workers=workers, generator=generator_of_its_own
        )
        return drawing(launch, lambda: loader, sampler=sampler)

    assert_told(program, tmp_path, text) if text else assert_exact(program, tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [0, 2])
def test_torchdatas_loader_leaves_no_trace_of_a_resume(tmp_path, workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def program(launch):
        loader = StatefulDataLoader(Numbers(), 2, shuffle=True, num_workers=workers)
        return drawing(launch, lambda: endless(loader), 14, loader=loader)

    assert_exact(program, tmp_path, stops=(2, 4, 5, 8))


def test_loaders_that_serve_a_validation_get_no_warning(tmp_path):
    def program(launch):
        loader, ours = (relight.DataLoader(Numbers(), global_batch=2) for _ in range(2))
        theirs = data.DataLoader(Numbers(), 2)
        next(peeked := iter(theirs))
        launch.start(loader=loader, seen=(seen := []))
        for _ in launch.steps(6):
            seen.append(next(loader) + sum(map(sum, theirs)) + sum(map(sum, ours)))
        return seen, next(peeked)

    assert_exact(program, tmp_path)


def epochs(launch, outer):
    loader, seen = relight.DataLoader(Numbers(), global_batch=4), []
    run = launch.start(loader=loader, seen=seen)
    for epoch in outer(loader):
        for batch in loader:
            seen.append(batch.tolist())
            if run.end_step().stop:
                return run.finish()
        seen.append([epoch])
    return seen


def test_a_stop_at_an_epochs_end(tmp_path):
    def with_epochs(launch):
        return epochs(launch, lambda loader: loader.epochs(3))

    def with_range(launch):
        return epochs(launch, lambda loader: range(loader.epoch, 3))

    assert_exact(with_epochs, tmp_path / "epochs", stops=range(1, 7))
    assert_exact(with_range, tmp_path / "within", stops=(1, 3))
    assert_told(with_range, tmp_path / "range", "loader.epochs")


def test_a_dataset_that_grows_is_named(tmp_path):
    def program(_):
        loader = relight.DataLoader(samples := [1, 2], global_batch=2)
        samples += next(loader).tolist()
        next(loader)

    (launch := Launch(tmp_path))(program)
    assert "now has 4 samples" in launch.told[0]


@pytest.mark.parametrize("kind", ["relight", "generator", "persistent"])
def test_an_untracked_loader_is_named_when_a_step_is_an_epoch(tmp_path, kind):
    def program(launch):
        options = {
            "generator": {"generator": torch.Generator()},
            "persistent": {"num_workers": 1, "persistent_workers": True},
        }
        ours = relight.DataLoader(Numbers(), global_batch=2)
        loader = data.DataLoader(Numbers(), 2, True, **options[kind]) if kind in options else ours
        weight = torch.zeros(1, requires_grad=True)
        launch.start(seen=(seen := []), weight=weight)
        for _ in launch.steps(4):
            for batch in loader:
                seen.append(batch)
                torch.optim.SGD([weight]).step()
        return seen

    assert_told(program, tmp_path, "DataLoader")


def test_new_epochs_start_no_search_of_the_heap_but_a_foreign_iterator_does(tmp_path, monkeypatch):
    loader = relight.DataLoader(Numbers(), global_batch=4)
    theirs = data.DataLoader(Numbers(), 2)
    run = relight.Run(tmp_path, save_every=1).track(loader=loader)
    run.resume()

    def train(steps):
        for _ in range(steps):
            next(loader)
            run.end_step()

    train(2)
    searches, get_objects = [], gc.get_objects
    monkeypatch.setattr(gc, "get_objects", lambda: searches.append(1) or get_objects())
    train(6)
    assert not searches
    next(batches := iter(theirs))
    train(1)
    run.finish()
    assert searches and batches
    report = relight.load(relight.find_checkpoint(tmp_path), {"loader": loader})
    assert "mid-epoch" in " ".join(report.inexact_because)


def test_an_epoch_that_is_cut_short_counts_as_done():
    loader = relight.DataLoader(Numbers(), global_batch=2, order="sequential")
    assert [next(iter(loader)).tolist() for _ in loader.epochs(2)] == [[0, 1], [0, 1]]
    assert loader.epoch == 2


@pytest.mark.parametrize("size", [8, 9, 11])
def test_drop_last_is_pytorchs(size):
    ours = relight.DataLoader(range(size), global_batch=4, seed=3, drop_last=True)
    sampler = data.DistributedSampler(range(size), 1, 0, seed=3)
    theirs = data.DataLoader(range(size), 4, sampler=sampler, drop_last=True)
    for epoch in ours.epochs(2):
        sampler.set_epoch(epoch)
        assert [batch.tolist() for batch in ours] == [batch.tolist() for batch in theirs]
    assert len(ours) == len(theirs)


class Noisy(Numbers):
    def __getitem__(self, index):
        return 100 + index + random.random()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_mixture_resumes_and_augments_each_epoch_of_a_source_anew(tmp_path, workers):
    def program(launch):
        loader = relight.DataLoader(
            [torch.arange(50.0).tolist(), Noisy()],
            weights=np.array([1, 3]),
            global_batch=4,
            num_workers=workers,
        )
        return drawing(launch, lambda: loader, 8, loader=loader)

    samples = [one for batch in assert_exact(program, tmp_path) for one in batch[:4]]
    noisy = [one for one in samples if one >= 100]
    assert len(set(noisy)) == 24 and sorted(map(int, noisy)) == sorted([*range(100, 108)] * 3)


def test_a_mixture_changes_when_that_is_asked_for(tmp_path):
    def program(sizes, weights, **resume):
        def take(launch):
            sampler = relight.Sampler(sizes, weights=weights, global_batch=10)
            launch.start(resume, sampler=sampler)
            return [next(sampler) for _ in launch.steps(launch.run.step + 1)], launch.report.load

        return Launch(tmp_path)(take)

    program([100], [1])
    with pytest.raises(relight.IncompatibleError, match="source 1 is new"):
        program([100, 10], [1, 4])
    (batch,), report = program([100, 10], [1, 4], settings="new")
    assert sum(index >= 100 for index in batch) == 8
    assert "sampler: source 1 is new, and gives 80% of the samples from now on" in (
        report.inexact_because
    )
    assert program([100, 10], [1, 4])[1].exact


def test_a_mixture_has_no_epochs_and_one_weight_for_each_source():
    sampler = relight.Sampler([5, 5], weights=[1, 1], global_batch=2)
    with pytest.raises(TypeError, match="never ends"):
        len(sampler)
    with pytest.raises(relight.UsageError, match="never ends"):
        next(sampler.epochs(1))
    with pytest.raises(relight.UsageError, match="one weight for each"):
        relight.DataLoader([[1], [2]], weights=[1], global_batch=1)
