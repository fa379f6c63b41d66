"""Relight's generators against live CPython and NumPy."""

import random

import numpy as np
import pytest

from checkpoints import bytes_of, rank_document
from jobs import probe

SEEDS = [0, 1, 42, -7, 2**32 - 1, 2**32, 2**63 - 1, -(2**63)]


def draw(calls):
    (results,) = probe("state_probe", "draw", calls)
    # Values keep unsigned numbers beyond int64 as strings.
    return [int(result) if isinstance(result, str) else result for result in results]


def words_of(number, bits):
    return [number >> shift & 0xFFFFFFFF for shift in range(0, bits, 32)]


def call_python(generator, name, arguments):
    method = name.removeprefix("python.")
    if method == "shuffle":
        items = list(arguments[0])
        generator.shuffle(items)
        return items
    if method == "getrandwords":
        return words_of(generator.getrandbits(*arguments), *arguments)
    return getattr(generator, method)(*arguments)


def mixed_calls(count, seed):
    dice = random.Random(seed)
    choices = [
        lambda: ("python.random", []),
        lambda: ("python.uniform", [-3.5, 10.1]),
        lambda: ("python.gauss", [dice.random(), 2.3]),
        lambda: ("python.getrandbits", [dice.randrange(65)]),
        lambda: ("python.getrandwords", [dice.randrange(300)]),
        lambda: ("python.randrange", [0, 1 + dice.getrandbits(dice.randrange(63)), 1]),
        lambda: ("python.randrange", [-(2**63), 2**63 - 1, dice.choice([1, 3])]),
        lambda: ("python.randrange", [100, -50, -dice.randrange(1, 200)]),
        lambda: ("python.shuffle", [list(range(dice.randrange(20)))]),
    ]
    return [dice.choice(choices)() for _ in range(count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_python_random_draw_for_draw(seed):
    calls = [("python.seed", [seed]), *mixed_calls(1500, seed)]
    generator = random.Random()
    assert draw(calls) == [call_python(generator, *call) for call in calls]


def test_python_random_takes_seeds_of_any_size():
    for seed in (2**64, 3**20000):
        calls = [("python.seed_words", [words_of(seed, 32768)]), ("python.random", [])]
        assert draw(calls)[1] == random.Random(seed).random()


def test_numpy_draw_for_draw():
    calls, expected = [], []
    dice = random.Random(1)
    for seed in (0, 5, 2**32 - 1, 2**32, 2**64 - 1):
        generators = {
            "legacy": np.random.RandomState(seed % 2**32),
            "pcg": np.random.default_rng(seed),
        }
        calls += [("legacy.seed", [seed % 2**32]), ("pcg.seed", [seed])]
        expected += [None, None]
        for _ in range(601):
            name = dice.choice(
                ["legacy.random", "legacy.uniform", "legacy.normal", "pcg.random", "pcg.uniform"]
            )
            arguments = [] if name.endswith("random") else [-1.3, 2.7]
            owner, method = name.split(".")
            calls.append((name, arguments))
            expected.append(getattr(generators[owner], method)(*arguments))
    assert draw(calls) == expected


def test_python_and_numpy_go_on_from_the_states_in_the_file(tmp_path):
    path = tmp_path / "generators.h5"
    # One gaussian each, so that one is cached at the save.
    some = [("python.gauss", [0, 1]), ("legacy.normal", [0, 1]), ("pcg.random", [])]
    drawn = draw([*some, ("save", [path]), *some * 700])[4:]

    values = rank_document(path)["values"]
    python, legacy, pcg = random.Random(), np.random.RandomState(), np.random.default_rng()
    state = values["relight/python_random"]
    python.setstate((3, (*state["words"], state["position"]), state["spare_gaussian"]))
    state = values["legacy"]
    legacy.set_state(("MT19937", state["words"], state["position"], 1, state["spare_gaussian"]))
    state = {key: int.from_bytes(bytes_of(value)) for key, value in values["pcg"].items()}
    pcg.bit_generator.state = {**pcg.bit_generator.state, "state": state}
    expected = [[python.gauss(0, 1), legacy.normal(), pcg.random()] for _ in range(700)]
    assert drawn == [number for three in expected for number in three]


@pytest.mark.parametrize("drawn", [0, 1, 300, 624])
def test_relight_goes_on_from_pythons_state(drawn):
    generator = random.Random(9)
    generator.getrandbits(32 * drawn)
    *words, position = generator.getstate()[1]
    state = {"word_bits": 32, "words": words, "position": position, "spare_gaussian": None}
    calls = mixed_calls(500, drawn)
    expected = [call_python(generator, *call) for call in calls]
    assert draw([("python.set_state", [state]), *calls])[1:] == expected
