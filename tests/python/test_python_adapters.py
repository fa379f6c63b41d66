"""The registry, tensors that are not plain, and which tensors a load may fill."""

import ast
import collections
import dataclasses
import graphlib
import logging
import random
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import relight
from jobs import ROOT
from resuming import Holder, assert_exact, trained


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def imports_of(file, package):
    """Wherever they stand, in functions too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for name in node.names:
                choices = [base / f"{name.name}.py", base / name.name / "__init__.py"]
                choices += [base.with_suffix(".py"), base / "__init__.py"]
                if name.name != "_core" and base != package / "_core":
                    yield next(choice for choice in choices if choice.exists())


def test_the_package_has_no_import_circles():
    package = ROOT / "python/relight"
    graph = {file: set(imports_of(file, package)) for file in package.rglob("*.py")}
    graphlib.TopologicalSorter(graph).prepare()
    order = ["_errors.py", "_launch", "_state", "_adapters", "_run", "_data", "_read"]
    order += ["integrations", "__init__.py"]
    level = {file: order.index(file.relative_to(package).parts[0]) for file in graph}
    assert len(graph) > 40
    assert not [(a, b) for a in graph for b in graph[a] if level[b] > level[a]]


def test_an_adapter_may_make_values_anew(path):
    relight.register_adapter(Fraction, str, lambda _, text: Fraction(text))
    saved = {"x": {"ratio": Fraction(1, 3), Fraction(2): (Fraction(3, 4), torch.ones(1))}}
    relight.save(path, saved)
    state = {"x": {"ratio": Fraction(0)}}
    assert relight.load(path, state).exact
    assert repr(state) == repr(relight.load(path)) == repr(saved)
    with pytest.raises(relight.UsageError, match="takes no adapter"):
        relight.register_adapter(dict, dict, dict.update)


def test_an_adapter_may_load_in_place_and_serves_subclasses(tmp_path):
    class Meter:
        def __init__(self):
            self.total, self.dice = np.zeros(2), random.Random(1)

    relight.register_adapter(Meter, vars, lambda live, state: vars(live).update(state))

    def program(launch):
        launch.start(meter=(meter := type("Sub", (Meter,), {})()))
        for _ in launch.steps(5):
            meter.total = meter.total + meter.dice.random()
        return meter.total

    assert_exact(program, tmp_path)
    assert relight.load(tmp_path / "stopped/last.h5")["meter"]["total"].shape == (2,)


def test_an_adapter_takes_over_a_file_from_before_it(path):
    mine = type("Mine", (Holder,), {})
    relight.save(path, {"x": mine({"n": 3, "t": torch.ones(2)})})
    relight.register_adapter(mine, mine.state_dict, mine.load_state_dict)
    relight.load(path, {"x": (loaded := mine({}))})
    assert_close(loaded.state, {"n": 3, "t": torch.ones(2)})


def composites(seed):
    torch.manual_seed(seed)
    dense = torch.randn(4, 4) * (torch.rand(4, 4) < 0.3 + seed / 2)
    duplicates = torch.sparse_coo_tensor([[1, 1, seed]], torch.randn(3), [4])
    return {
        "coo": dense.to_sparse(),
        "duplicates": duplicates,
        "csr": dense.to_sparse_csr(),
        "csc": dense.to_sparse_csc(),
        "bsr": dense.to_sparse_bsr((2, 2)),
        "quantized": torch.quantize_per_tensor(dense, 0.1 + seed, 3, torch.qint8),
        "channels": torch.quantize_per_channel(
            dense, torch.rand(4) + 0.1, torch.arange(4), 1, torch.quint8
        ),
    }


@pytest.mark.filterwarnings("ignore")
def test_sparse_and_quantized_tensors(path):
    saved, live = composites(0), composites(1)
    relight.save(path, {"plain": saved, "held": Holder(saved)})
    state = {"plain": dict(live), "held": Holder({})}
    assert relight.load(path, state).exact
    for found in (live, state["plain"], state["held"].state, relight.load(path)["plain"]):
        assert repr(found) == repr(saved)
    with pytest.raises(relight.IncompatibleError, match="Missing from the file: plain/more"):
        relight.load(path, {"plain": live | {"more": live["coo"]}}, only=["plain"])


class Scaled(torch.Tensor):
    """Integers and a scale, as torchao keeps weights and moments."""

    def __new__(cls, integers, scale, offset):
        return cls._make_wrapper_subclass(cls, integers.shape, dtype=scale.dtype)

    def __init__(self, integers, scale, offset):
        self.integers, self.scale, self.offset = integers, scale, offset

    @classmethod
    def of(cls, values):
        scale = values.abs().max() / 100
        return cls((values / scale).round().to(torch.int8), scale, values.mean().item())

    def values(self):
        return self.integers * self.scale + self.offset

    def __tensor_flatten__(self):
        return ["integers", "scale"], [self.offset]

    @staticmethod
    def __tensor_unflatten__(tensors, context, shape, strides):
        return Scaled(tensors["integers"], tensors["scale"], *context)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        if function is torch.ops.aten.detach.default:
            return cls(arguments[0].integers, arguments[0].scale, arguments[0].offset)
        return function(*tree_map_only(cls, cls.values, arguments), **options or {})


def test_a_tensor_subclass_as_a_weight(path):
    def model():
        made = nn.Linear(4, 4)
        made.weight = nn.Parameter(Scaled.of(made.weight.detach()), requires_grad=False)
        return made

    saved, loaded, x = model(), model(), torch.randn(2, 4)
    weight, integers = loaded.weight, loaded.weight.integers
    relight.save(path, {"m": saved})
    assert relight.load(path, {"m": loaded}).exact
    assert loaded(x).equal(saved(x)) and loaded.weight is weight and weight.integers is integers
    assert relight.load(path)["m"]["weight"].values().equal(saved.weight.values())


def test_a_tensor_subclass_as_optimizer_state(tmp_path):
    class Compact(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for p in self.param_groups[0]["params"]:
                momentum = p.grad + (self.state[p]["m"].values() if self.state[p] else 0)
                self.state[p]["m"] = Scaled.of(momentum)
                p -= 0.01 * momentum

    def program(launch):
        return trained(launch, model := nn.Linear(4, 4), Compact(model.parameters(), {}))

    assert_exact(program, tmp_path)


@pytest.mark.parametrize("wrap", [Holder, dict])
def test_a_tensor_that_was_replaced_is_not_filled(tmp_path, wrap):
    def program(launch):
        start, model = torch.ones(2), nn.Linear(4, 4)
        held = wrap({"now": start, "best": model.state_dict()})

        def replace(step):
            state = getattr(held, "state", held)
            state["now"] = state["now"] / 2 + start
            if step == 1:
                state["best"] = {key: item.clone() for key, item in model.state_dict().items()}

        trained(launch, model, each=replace, held=held)
        return model, start, getattr(held, "state", held)

    assert_exact(program, tmp_path, stops=(1, 3, 4))


def test_a_tensor_that_was_only_written_to_stays_shared(tmp_path):
    def program(launch):
        total = torch.zeros(2)
        launch.start(held=(held := Holder({"total": total})))
        for _ in launch.steps(5):
            held.state["total"] += 1
        return total

    assert_exact(program, tmp_path)


def test_without_a_run_a_state_dict_gets_new_tensors_unless_it_ignores_them(path):
    class Ignoring(Holder):
        def load_state_dict(self, state):
            pass

    relight.save(path, {"x": Holder({"t": torch.ones(2), "a": np.ones(2)})})
    for kind, expected in [(Holder, 0), (Ignoring, 4)]:
        constants = {"t": torch.zeros(2), "a": np.zeros(2)}
        relight.load(path, {"x": (loaded := kind(dict(constants)))})
        assert sum(item.sum() for item in loaded.state.values()) == 4
        assert sum(item.sum() for item in constants.values()) == expected


@pytest.mark.parametrize("frozen", [False, True])
def test_a_dataclasss_other_attributes(tmp_path, frozen):
    @dataclasses.dataclass(frozen=frozen)
    class Patience:
        limit: int = 3

        def __post_init__(self):
            vars(self).update(waited=0, worst=torch.zeros(1), log=logging.root, owner=[self])

    def program(launch):
        launch.start(state=(state := {"patience": Patience()}))
        for _ in launch.steps(5):
            vars(state["patience"])["waited"] += 1
            state["patience"].worst.add_(2)
        assert state["patience"].log is logging.root
        return state["patience"].waited, state["patience"].worst

    assert_exact(program, tmp_path)


def test_keys_that_flatten_alike_fill_their_own_tensors(path):
    def state(*order):
        items = {1: torch.rand(1), "1": torch.rand(1), "a.b": torch.rand(1)}
        items |= {"a": {"b": torch.rand(1)}, "$tree": torch.rand(1), "a.$tree": torch.rand(1)}
        return {key: items[key] for key in order}

    keys = [1, "1", "a.b", "a", "$tree", "a.$tree"]
    saved, live = state(*keys), state(*reversed(keys))
    held = dict(live) | {"a": dict(live["a"])}
    relight.save(path, {"x": saved, "flat": (flat := {"x.$tree": torch.rand(1)})})
    relight.load(path, {"x": live}, only=["x"])
    assert_close(held, saved)
    assert_close(relight.load(path), {"x": saved, "flat": flat})


def test_ordered_dicts_nest_as_deep_as_the_limit(path):
    data = 1
    for _ in range(32):
        data = collections.OrderedDict(a=data)
    relight.save(path, {"x": data})
    assert relight.load(path)["x"] == data


def test_control_c_in_a_state_dict_stays_what_it_is(path):
    class Interrupted(Holder):
        def state_dict(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        relight.save(path, {"x": Interrupted(1)})
    with pytest.raises(relight.IoError):
        relight.load(path)
