"""Hugging Face's streaming datasets as lanes, and Accelerate's loaders under `resumable`."""

import itertools
import json
import random

import datasets
import pytest
import torch
from accelerate.data_loader import prepare_data_loader
from accelerate.state import PartialState
from torch.testing import assert_close
from torch.utils import data

import relight
from compatibility import run_program
from resuming import Launch, assert_exact, with_stops
from test_python_lanes import taking
from test_python_resumable import Augmented, Stream, training

pytestmark = pytest.mark.filterwarnings("ignore")
LANES = 3


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """Two, of six files each."""
    folder, dice, tokens = tmp_path_factory.mktemp("corpora"), random.Random(1), itertools.count()
    datasets.config.HF_HUB_OFFLINE = True
    for name, number in itertools.product("ab", range(6)):
        texts = ({"ids": list(itertools.islice(tokens, dice.randint(1, 9)))} for _ in range(30))
        (folder / f"{name}{number}.jsonl").write_text("\n".join(map(json.dumps, texts)))
    return [
        datasets.load_dataset(
            "json",
            data_files=str(folder / f"{name}*.jsonl"),
            split="train",
            streaming=True,
            cache_dir=str(folder / "cache"),
        )
        for name in "ab"
    ]


def packed(texts):
    tokens = list(itertools.chain(*texts["ids"]))
    return {"ids": [tokens[first : first + 4] for first in range(0, len(tokens) - 3, 4)]}


def rows_of(samples):
    return torch.tensor([sample["ids"] for sample in samples])


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_streams_that_are_mixed_shuffled_and_packed(tmp_path, corpora, is_shuffled):
    def make_lane(lane, lanes):
        shards = [corpus.shard(lanes, lane) for corpus in corpora]
        mixed = datasets.interleave_datasets(shards, probabilities=[0.7, 0.3], seed=lane)
        mixed = mixed.shuffle(seed=lane, buffer_size=20) if is_shuffled else mixed
        return mixed.map(packed, batched=True, batch_size=10)

    def program(launch):
        workers = {None: 1, 5: 2, 30: 0, 55: 3, 70: 2}[launch.stop]
        return taking(make_lane, 80, num_workers=workers, collate_fn=rows_of)(launch)

    straight = Launch(None)(taking(make_lane, 80, collate_fn=rows_of))
    result, told, report = with_stops(program, tmp_path, (5, 30, 55, 70))
    assert_close(result, straight, rtol=0, atol=0)
    assert report.load.exact
    assert {"Hugging Face's shuffle" in line for line in told} == ({True} if is_shuffled else set())

    lanes_alone = [row["ids"] for lane in range(LANES) for row in make_lane(lane, LANES)]
    assert sorted(torch.cat(straight[::2]).tolist()[: len(lanes_alone)]) == sorted(lanes_alone)


ACCELERATED = {
    "plain": lambda: prepare_data_loader(data.DataLoader(Augmented(), 3, shuffle=True)),
    "workers": lambda: prepare_data_loader(data.DataLoader(Augmented(), 3, True, num_workers=2)),
    "seedable": lambda: prepare_data_loader(
        data.DataLoader(Augmented(), 3, shuffle=True), use_seedable_sampler=True
    ),
    "one of two": lambda: prepare_data_loader(
        data.DataLoader(Augmented(28), 3, shuffle=True), num_processes=2, process_index=1
    ),
    "stateful": lambda: prepare_data_loader(
        data.DataLoader(Augmented(), 3, shuffle=True), use_stateful_dataloader=True
    ),
    "stream": lambda: prepare_data_loader(data.DataLoader(Stream(), 3)),
    "dispatched": lambda: prepare_data_loader(
        data.DataLoader(Stream(), 3), torch.device("cpu"), put_on_device=True
    ),
}


@pytest.mark.parametrize("kind", ACCELERATED)
def test_accelerates_loaders(tmp_path, kind):
    PartialState(cpu=True)
    resumed = assert_exact(training(ACCELERATED[kind]), tmp_path, stops=(1, 2, 4, 5, 8, 11))
    if kind != "stateful":  # which makes its first iterator early, and so draws in another order
        unwrapped = Launch(None)(training(ACCELERATED[kind], lambda it: it))
        assert_close(resumed, unwrapped, rtol=0, atol=0)


def test_accelerates_loader_goes_on_with_other_processes(tmp_path):
    def loaders(count):
        inner = lambda: data.DataLoader(range(48), 2, shuffle=True)  # noqa: E731
        options = {"num_processes": count, "use_seedable_sampler": True, "data_seed": 7}
        made = (prepare_data_loader(inner(), process_index=n, **options) for n in range(count))
        return list(map(relight.resumable, made))

    PartialState(cpu=True)
    seen = []
    for count, steps in [(3, 2), (1, 3), (2, 3), (3, 3)]:
        ranks = loaders(count)
        for loader in ranks if seen else ():
            relight.load(tmp_path / "loader.h5", {"loader": loader})
        seen += [n for _ in range(steps) for loader in ranks for n in next(loader).tolist()]
        relight.save(tmp_path / "loader.h5", {"loader": ranks[0]})
    assert seen == torch.randperm(48, generator=torch.Generator().manual_seed(7)).tolist()


def test_the_second_releases_program_with_accelerate(tmp_path):
    run_program("api_2_accelerate.py", tmp_path)
