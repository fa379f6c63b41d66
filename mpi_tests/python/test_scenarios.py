"""The ways in which resuming goes wrong."""

import copy
import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import relight

EXACTLY = {"rtol": 0, "atol": 0}


def draws(own):
    return [random.gauss(0, 1), np.random.normal(), torch.randn(1).item(), own.random()]


def layers(count=3, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(*(nn.Linear(5, 5) for _ in range(count)))


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.arange(10.0).view(2, 5)).square().sum().backward()
    optimizer.step()


def test_each_rank_goes_on_with_its_own_streams(ranks, path, io):
    for job in ranks(4):
        relight.seed_all(1)
        own = np.random.default_rng(job.rank)
        draws(own)
        relight.save(path, {"own": own}, io=io)
        expected = draws(own)
        relight.seed_all(2)
        assert relight.load(path, {"own": own}, io=io).exact
        assert draws(own) == expected
        assert len({number for drawn in job.gather(expected) for number in drawn}) == 16


def test_new_ranks_get_distinct_repeatable_streams(ranks, path):
    own = np.random.default_rng(relight.rank())
    for job in ranks(2):
        relight.seed_all(1, comm=job.comm)
        relight.save(path, {"own": own}, comm=job.comm)
        survivors = draws(own)
    for job in ranks(4):
        with pytest.raises(relight.IncompatibleError, match="saved by 2 ranks, and this job has 4"):
            relight.load(path, {"own": own})
        report = relight.load(path, {"own": own}, world="lenient")
        assert not report.exact and "relight/torch_cpu" in report.remapped
        first = draws(own)
        relight.load(path, {"own": own}, world="lenient")
        assert draws(own) == first and (job.rank >= 2 or first == survivors)
        assert len({number for drawn in job.gather(first) for number in drawn}) == 16


def test_and_s5_the_position_is_the_last_saved_and_seeking_draws_nothing(ranks, directory):
    def train(until, folder):
        loader = relight.DataLoader(range(50), global_batch=8, seed=3)
        run = relight.Run(directory / folder).track(loader=loader)
        run.resume()
        before, seen = torch.get_rng_state(), []
        while run.step < until:
            seen.append(next(loader).tolist())
            run.end_step()
        assert torch.get_rng_state().equal(before)
        run.finish()
        return seen

    calm = train(20, "calm")
    assert train(9, "stopped") + train(11, "stopped") + train(20, "stopped") == calm
    order = torch.utils.data.DistributedSampler(range(50), seed=3)
    order.set_epoch(1)
    assert [index for batch in calm[7:14] for index in batch] == list(order)


def test_each_sample_comes_once_across_a_resize(ranks, path):
    def loader_of(job):
        return relight.DataLoader(range(1003), global_batch=40, tail="uneven", comm=job.comm)

    seen = []
    for job in ranks(4):
        loader = loader_of(job)
        seen += [next(loader) for _ in range(7)]
        relight.save(path, {"loader": loader}, comm=job.comm)
    for job in ranks(3):
        loader = loader_of(job)
        relight.load(path, {"loader": loader}, comm=job.comm, world="lenient")
        seen += list(loader)
    for job in ranks(4):
        counts = Counter(torch.cat([*map(torch.cat, job.gather(seen))]).tolist())
        assert counts == Counter(range(1003))


def test_an_optimizer_over_slices_reshards(ranks, path, io):
    def slices(model, job):
        return [p.detach().view(-1).tensor_split(job.size)[job.rank] for p in model.parameters()]

    whole = layers()
    reference = torch.optim.Adam(whole.parameters())
    step(whole, reference)
    for job in ranks(2):
        model = layers()
        adam = torch.optim.Adam(slices(model, job))
        for part, parameter in zip(adam.param_groups[0]["params"], whole.parameters(), strict=True):
            part.grad = parameter.grad.view(-1).tensor_split(2)[job.rank]
        adam.step()
        model.load_state_dict(whole.state_dict())
        relight.save(path, {"model": model, "adam": adam}, comm=job.comm, io=io)
    for job in ranks(3):
        model = layers(seed=1)
        adam = torch.optim.Adam(slices(model, job))
        relight.load(path, {"model": model, "adam": adam}, comm=job.comm, world="lenient", io=io)
        for part, parameter in zip(adam.param_groups[0]["params"], whole.parameters(), strict=True):
            for name in ("exp_avg", "exp_avg_sq"):
                expected = reference.state[parameter][name].view(-1).tensor_split(3)[job.rank]
                assert adam.state[part][name].equal(expected)


def test_only_weights_that_share_storage_are_stored_once(path):
    import h5py

    model = layers(4)
    model[1].weight = nn.Parameter(model[0].weight.detach().clone())
    model[3].weight = model[2].weight
    relight.save(path, {"model": model})
    with h5py.File(path, locking=False) as file:
        offsets = [file[f"state/model/{n}.weight"].id.get_offset() for n in range(4)]
    assert offsets[0] != offsets[1] and offsets[2] == offsets[3]


def test_an_optimizer_that_never_stepped_gets_all_state_and_no_more(path):
    model = layers()
    adam = torch.optim.AdamW(model.parameters(), lr=0.3, amsgrad=True)
    step(model[:2], adam)
    relight.save(path, {"model": model, "adam": adam})
    fresh = layers(seed=1)
    # In another order, since the state goes by name.
    loaded = torch.optim.AdamW(list(fresh.parameters())[::-1])
    relight.load(path, {"adam": loaded, "model": fresh})
    assert fresh[2].weight not in loaded.state and len(loaded.state) == 4
    step(model, adam)
    step(fresh, loaded)
    assert_close(fresh.state_dict(), model.state_dict(), **EXACTLY)


def test_each_rank_gets_its_own_statistics_back(path, io):
    norm = nn.BatchNorm1d(3)
    norm(torch.full((4, 3), float(relight.rank())))
    assert relight.save(path, {"norm": norm}, io=io).differing == ["norm/running_mean"]
    fresh = nn.BatchNorm1d(3)
    relight.load(path, {"norm": fresh}, io=io)
    assert_close(fresh.state_dict(), norm.state_dict(), **EXACTLY)


def test_an_integer_at_the_start_may_have_become_a_float(path):
    relight.save(path, {"progress": {"best": 0.9}, "bare": 0.9})
    state = {"progress": {"best": 0}, "bare": 0}
    relight.load(path, state)
    assert state == {"progress": {"best": 0.9}, "bare": 0.9}


def test_two_stages_load_as_three(ranks, path):
    def stage_of(model, first, end):
        stage = nn.Sequential(*model[first:end])
        named = relight.Renamed(stage, lambda key: f"layers.{first + int(key[0])}{key[1:]}")
        return stage, {"model": named, "adam": torch.optim.AdamW(stage.parameters())}

    whole = layers(6)
    reference = torch.optim.AdamW(whole.parameters())
    before = copy.deepcopy(whole)
    step(whole, reference)
    for job in ranks(4):
        first = job.rank // 2 * 3
        stage, state = stage_of(before, first, first + 3)
        for own, parameter in zip(stage.parameters(), whole[first:].parameters(), strict=False):
            own.grad = parameter.grad
        state["adam"].step()
        relight.save(path, state)
    for job in ranks(3):
        stage, state = stage_of(layers(6, seed=1), 2 * job.rank, 2 * job.rank + 2)
        relight.load(path, state, comm=job.comm, world="lenient")
        for own, parameter in zip(
            stage.parameters(), whole[2 * job.rank :].parameters(), strict=False
        ):
            assert own.equal(parameter)
            assert_close(state["adam"].state[own], reference.state[parameter], **EXACTLY)
