"""What a Python state may hold, and how it comes back."""

import argparse
import collections
import dataclasses
import enum
import json
import random
import sys
import types
from pathlib import Path, PurePosixPath

import h5py
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import relight
from resuming import Holder


@dataclasses.dataclass
class Progress:
    best: float = 0
    history: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True)
class Size:
    width: int


class Phase(enum.Enum):
    WARM = 1
    COLD = 2


Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Zoë's: state.h5"


PLAIN = [
    None,
    True,
    [0, 0.0, -0.0, float("inf"), float("nan"), 1e-320, 2**63 - 1, 2**63, -(2**63) - 1, 7**999],
    ["", "naïve\0", "\udcff\ud800", b"", b"\xff\0", bytearray(b"a"), 1 + 2j, range(1, 2**70, 3)],
    ((), (1, (2,)), [()], {3}, frozenset({(1, "a")})),
    {},
    {"b": 1, "a": 2},
    {1: "int", "1": "str", (1, None): "tuple", 2.5: "float", None: 0, b"": 0},
    {"py:tuple": [1]},
    {"$float": "nan", "$tree": 1, "py:order": []},
    collections.OrderedDict(z=1, a=collections.Counter("aab")),
    collections.defaultdict(list, {3: [collections.deque([1, 2], 5)]}),
    [Path("/a/b c"), PurePosixPath("d"), Path("\udce9")],
    argparse.Namespace(lr=0.1, out=Path("runs"), sizes=(1, 2), inner=types.SimpleNamespace(a=None)),
    [np.float32(0.1), np.float64(0.1), np.int8(-3), np.bool_(True), np.str_("a"), np.str_("")],
    [torch.bfloat16, torch.device("cuda:1"), torch.Size([2, 3])],
]


@pytest.mark.parametrize("data", PLAIN, ids=range(len(PLAIN)))
def test_plain_data_comes_back_as_it_was(path, data):
    relight.save(
        path, {"alone": data, "beside": [data, torch.ones(1)], "held": Holder({"x": data})}
    )
    state = {"alone": None, "beside": [], "held": Holder({})}
    relight.load(path, state)
    whole = relight.load(path)
    for found in (state["alone"], state["beside"][0], state["held"].state["x"], whole["alone"]):
        assert repr(found) == repr(data)


def test_classes_come_from_the_state_and_never_from_the_file(path):
    saved = {"progress": Progress(0.9, [Size(3), Size(4)]), "more": [Phase.COLD, Pair(1, 2)]}
    relight.save(path, saved)
    progress = Progress(history=[Size(0)])
    history = progress.history
    state = {"progress": progress, "more": [Phase.WARM, Pair(0, 0)]}
    assert relight.load(path, state).exact
    assert (
        repr(state) == repr(saved) and state["progress"] is progress and progress.history is history
    )

    assert relight.load(path)["progress"].history == [
        types.SimpleNamespace(width=n) for n in (3, 4)
    ]
    report = relight.load(path, {"progress": Progress(), "more": [Phase.WARM, Pair(0, 0)]})
    assert "no Size to go by" in report.inexact_because[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, {"b": object()}]}, r"x: \['a'\]\[1\]\['b'\] is a builtins.object, which cannot"),
        (lambda: 0, "x: it is a builtins.function"),
        (type("Mine", (dict,), {})(), "Mine, which cannot be stored"),
        (Holder({"f": print}), r"x: \['f'\] is a builtins.builtin_function"),
        ({torch.ones(1): 2}, "has a Tensor as a key"),
        ({"a": np.array([{}])}, "x/a: arrays of type object"),
        ({"a": np.array(["text"])}, "x/a: tensors of type str128"),
        (np.ma.array([1], mask=[True]), "MaskedArray"),
        ({"s": torch.eye(2).to_mkldnn()}, "x/s: .* MKL-DNN"),
        (nn.Linear(1, 1, device="meta"), "x/weight: .* meta device"),
        (nn.UninitializedParameter(), "x: the lazy parameter"),
        (
            torch.optim.SGD([torch.ones(3, requires_grad=True)]),
            r"x: a parameter of shape \[3\] has no name",
        ),
    ],
)
def test_an_unsupported_object_is_named(path, data, message):
    with pytest.raises(relight.UsageError, match=message):
        relight.save(path, {"x": data})
    assert list(path.parent.iterdir()) == []


def test_a_cycle_is_refused(path):
    loop = []
    loop.append(loop)
    with pytest.raises(relight.UsageError, match="contains itself"):
        relight.save(path, {"x": loop})


def test_arrays_and_tensors_of_any_layout(path):
    numbers = torch.randn(4, 6)
    record = np.zeros(3, [("pad", "u1"), ("x", "<f4")])
    record["x"] = [1, 2, 3]
    saved = {
        "arrays": [np.arange(12).reshape(3, 4)[::-1, ::2], np.arange(3, dtype=">u2"), record["x"]],
        "bare": np.array(True),
        "tensors": [numbers.t(), numbers.bfloat16(), torch.empty(0, 2), torch.ones(1).expand(3)],
        "lazy": [torch.tensor([1 + 2j]).conj(), torch.tensor([1 + 2j]).conj().imag],
    }
    relight.save(path, saved)
    whole = relight.load(path)
    assert type(whole["bare"]) is np.ndarray and type(whole["tensors"][0]) is torch.Tensor
    with h5py.File(path) as file:
        assert file["state/arrays/0"][...].tolist() == [[8, 10], [4, 6], [0, 2]]
        assert file["state/lazy/0"][0] == 1 - 2j

    def listed(state):
        return [item.tolist() for key in ("arrays", "tensors", "lazy") for item in state[key]]

    expected = listed(saved)
    assert listed(whole) == expected
    for item in saved["arrays"] + saved["lazy"] + saved["tensors"][:2]:
        item[...] = 0
    relight.load(path, dict(saved))
    assert listed(saved) == expected


def test_the_tensors_of_a_plain_dict_must_be_the_files(path):
    def state(*keys):
        return {
            "flat": {k: torch.zeros(2) for k in keys},
            "tree": {"n": 1, "w": {k: torch.zeros(2) for k in keys}},
        }

    relight.save(path, state("a", "b"))
    with pytest.raises(
        relight.IncompatibleError, match=r"flat/c, tree/w\.c\. Not asked for: flat/b, tree/w\.b"
    ):
        relight.load(path, state("a", "c"))
    lenient = state("a", "c")
    relight.load(path, lenient, keys="lenient")
    assert list(lenient["flat"]) == list(lenient["tree"]["w"]) == ["a", "c"]
    with pytest.raises(
        relight.IncompatibleError, match=r"float32\[2\] in the file but float32\[3\]"
    ):
        relight.load(path, {"flat": {"a": torch.zeros(3), "b": torch.zeros(2)}}, only=["flat"])
    empty = {"flat": {}, "tree": {}}
    relight.load(path, empty)
    assert_close(empty, state("a", "b"))


def test_load_state_dict_gets_what_was_saved(path):
    saved = {"grown": torch.arange(5), "a": torch.ones(2), "b": torch.zeros(2), "new": [np.ones(2)]}
    relight.save(path, {"held": Holder(saved)})
    shared = torch.empty(2)
    held = Holder({"grown": torch.arange(0), "a": shared, "b": shared, "gone": torch.ones(1)})
    relight.load(path, {"held": held})
    assert_close(held.state, saved)


def test_objects_may_lie_inside_containers(path):
    def state(seed):
        torch.manual_seed(seed)
        return {
            "all": {
                "models": [nn.Linear(2, 2)],
                "dice": (random.Random(seed),),
                "held": Holder(seed),
            }
        }

    saved, loaded = state(1), state(2)
    relight.save(path, saved)
    relight.load(path, loaded)
    assert loaded["all"]["models"][0].weight.equal(saved["all"]["models"][0].weight)
    assert loaded["all"]["dice"][0].random() == random.Random(1).random()
    assert loaded["all"]["held"].state == 1
    assert relight.load(path)["all"]["models"][0]["bias"].equal(saved["all"]["models"][0].bias)


def test_a_modules_extra_state_and_hooks(path):
    class Counted(nn.Linear):
        calls = None

        def get_extra_state(self):
            return self.calls

        def set_extra_state(self, state):
            self.calls = state

    saved, loaded = Counted(1, 1), Counted(1, 1)
    saved.calls = {"sum": torch.ones(2), "n": 3}
    relight.save(path, {"m": saved})
    graph = loaded(torch.ones(1, requires_grad=True))
    relight.load(path, {"m": loaded})
    assert_close(loaded.calls, saved.calls)
    assert_close(relight.load(path)["m"], dict(saved.state_dict()))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        graph.backward()

    for shorter, longer in [(torch.ones(1), torch.ones(3)), [{"a": torch.ones(n)} for n in (1, 3)]]:
        saved.calls, loaded.calls = longer, shorter
        relight.save(path, {"m": saved})
        relight.load(path, {"m": loaded})
        assert_close(loaded.calls, longer)


def test_a_refused_file_changes_nothing(path):
    relight.save(path, {"data": {"n": 1}, "held": Holder(1), "t": torch.ones(2)})
    state = {"data": {"n": 0}, "held": Holder(0), "t": torch.zeros(3)}
    before = random.random(), random.getstate()
    with pytest.raises(relight.IncompatibleError):
        relight.load(path, state)
    assert (state["data"], state["held"].state) == ({"n": 0}, 0)
    assert relight.load(path, only=["data"]) == {"data": {"n": 1}}
    assert random.getstate() == before[1]


@pytest.mark.parametrize("kind", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_generators_go_on_and_spawn_on(path, kind):
    def generators(seed):
        bits = getattr(np.random, kind)
        return {
            "new": np.random.Generator(bits(seed)),
            "legacy": np.random.RandomState(bits(seed)),
            "torch": torch.Generator().manual_seed(seed),
        }

    def draw(state):
        return [
            state["new"].integers(9999, dtype=np.uint32),  # leaves half a word cached
            state["new"].spawn(1)[0].random(),
            state["legacy"].normal(),
            torch.randn(1, generator=state["torch"]).item(),
            random.gauss(0, 1),
            np.random.normal(),
        ]

    saved, loaded = generators(1), generators(2)
    draw(saved)
    relight.save(path, saved)
    expected = draw(saved)
    relight.load(path, loaded)
    assert draw(loaded) == expected


def test_a_tag_from_a_file_runs_nothing(path, monkeypatch):
    for forged in (
        {"py:dataclass": ["this.s", {}]},
        {"py:defaultdict": ["eval", []]},
        {"py:os.system": "x"},
    ):
        monkeypatch.setattr(
            "relight._state.encoder.Encoder.encode", lambda *_, forged=forged: forged
        )
        relight.save(path, {"x": None})
        monkeypatch.undo()
        with h5py.File(path) as file:
            assert json.loads(file["meta/values"][()])["x"] == forged
        if "py:dataclass" in forged:
            assert (
                relight.load(path) == {"x": types.SimpleNamespace()} and "this" not in sys.modules
            )
        else:
            with pytest.raises(relight.IncompatibleError):
                relight.load(path)


@pytest.mark.parametrize(
    ("saved", "live"),
    [
        (lambda m: [m()], lambda m: [m(), m()]),
        (lambda m: (m().weight,), lambda m: (m().weight, m().weight)),
        (lambda m: None, lambda m: [m()]),
        (lambda m: Progress(None), lambda m: Progress(m())),
        (lambda m: Progress(None), lambda m: Progress(torch.ones(1))),
    ],
)
def test_a_live_object_that_the_file_lacks_is_never_dropped(path, saved, live):
    relight.save(path, {"x": saved(lambda: nn.Linear(1, 1))})
    state = {"x": live(lambda: nn.Linear(1, 1))}
    before = relight._state.encoder.parts_in(state)
    with pytest.raises(relight.IncompatibleError, match="Missing from the file: x/"):
        relight.load(path, state)
    assert relight.load(path, state, keys="lenient").missing
    assert list(map(id, relight._state.encoder.parts_in(state))) == list(map(id, before))


def test_a_saved_object_is_not_replaced_by_its_entries(path):
    relight.save(path, {"x": [nn.Linear(1, 1), nn.Linear(1, 1)]})
    with pytest.raises(relight.IncompatibleError, match="1 was an object, so it must exist"):
        relight.load(path, {"x": [nn.Linear(1, 1)]})


@pytest.mark.parametrize("more", [{}, {"n": 1}])
@pytest.mark.parametrize("placeholder", [None, float("inf")])
def test_a_placeholder_takes_the_saved_tensor(path, placeholder, more):
    saved = {"x": {"w": torch.ones(2), "best": torch.tensor(0.5)} | more, "log": [torch.ones(1)]}
    relight.save(path, saved)
    state = {"x": {"w": torch.zeros(2), "best": placeholder} | more, "log": [*torch.zeros(3, 1)]}
    assert relight.load(path, state).exact
    assert_close(state, saved)


def test_a_dict_of_tensors_keeps_its_order_and_loads_into_a_module(path):
    saved = dict(nn.Linear(2, 2).state_dict())
    relight.save(path, {"average": saved})
    state = {"average": {}}
    assert relight.load(path, state).exact
    assert list(state["average"]) == list(relight.load(path)["average"]) == ["weight", "bias"]
    assert relight.load(path, {"average": (module := nn.Linear(2, 2))}).exact
    assert module.bias.equal(saved["bias"])
