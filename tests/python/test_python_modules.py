"""What shapes a module's training beside its `state_dict`. An uninterrupted run is the oracle."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import relight
from resuming import Launch, assert_exact, assert_told, descend, trained


def two_layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4))


class Delegating(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.compile(nn.Linear(4, 4), backend="eager")
        self.shift = nn.Parameter(torch.ones(4))

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self._modules["inner"], name)

    def forward(self, x):
        return self.inner._orig_mod(x) + self.shift


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.calls, self._recent, self.dice = 0, [], np.random.default_rng(1)

    def forward(self, x):
        self.calls += 1
        self._recent.append(x.mean().item())
        return super().forward(x) * self.calls / 9 + sum(self._recent) + self.dice.random()


class Recurrent(nn.Linear):
    """Its memory starts as an alias of a constant, and is then part of a graph."""

    def __init__(self):
        super().__init__(4, 4)
        self.memory = self.rest = torch.ones(8, 4)

    def forward(self, x):
        self.memory = super().forward(x + self.memory.detach() - self.rest).tanh()
        return self.memory


class Buffered(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("mean", torch.zeros(4), persistent=False)
        self.register_buffer("table", torch.arange(4.0), persistent=False)
        self.register_buffer("first", None)
        self.register_buffer("seen", torch.empty(0))

    def forward(self, x):
        self.mean.lerp_(x.mean(0), 0.5)
        self.first = x[0].clone() if self.first is None else self.first
        self.seen = torch.cat([self.seen, x[0, :1]])
        return super().forward(x - self.mean + self.first + self.seen.mean()) * self.table


class Adapters(nn.Module):
    """Saves only what it trains."""

    def __init__(self):
        super().__init__()
        self.base, self.head = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4)

    def forward(self, x):
        return self.head(self.base(x))

    def state_dict(self):
        return {name: p.detach().clone() for name, p in self.named_parameters() if p.requires_grad}


class RunningMean:
    def __init__(self):
        self.total, self.count = np.zeros(4, np.float32), 0


class Helped(nn.Linear):
    """Has a helper, a bank that is written through `.data`, and things that each pass makes."""

    def __init__(self):
        super().__init__(4, 4)
        self.mean, self.bank = RunningMean(), torch.zeros(100_000, 4)

    def forward(self, x):
        self.mean.total += x[0].numpy()
        self.mean.count += 1
        self.bank.data[self.mean.count] = x[1]
        self.register_buffer("mask", x[2] > 0, persistent=False)
        self.posterior = torch.distributions.Normal(x, 1)
        torch.func.vmap(lambda row: setattr(self, "leaked", row) or row)(x)
        return super().forward(x - torch.tensor(self.mean.total) + self.bank.sum(0)) * self.mask


def checkpointed():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    return nn.Sequential(checkpoint_wrapper(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))))


def observed():
    from torch.ao.quantization import FakeQuantize, MovingAveragePerChannelMinMaxObserver

    fake = FakeQuantize(MovingAveragePerChannelMinMaxObserver, 0, 255, ch_axis=1)
    return nn.Sequential(nn.Linear(4, 4), fake)


MODULES = {
    "delegating wrapper": Delegating,
    "attributes": Counting,
    "recurrent state": Recurrent,
    "buffers": Buffered,
    "helpers": Helped,
    "partial state_dict": Adapters,
    "lazy": lambda: nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.LazyLinear(2)),
    "checkpointed": checkpointed,
    "observer": observed,
    "spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "parametrized": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8),
}
if hasattr(torch.jit, "script"):  # gone from PyTorch 2.16
    MODULES["scripted"] = lambda: torch.jit.script(nn.Sequential(two_layers(), nn.BatchNorm1d(4)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODULES)
def test_a_module_resumes_exactly(tmp_path, name):
    assert_exact(lambda launch: trained(launch, MODULES[name]()), tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].requires_grad_(not model[0].weight.requires_grad),
        lambda model: model[1].eval(),
        lambda model: model.eval(),
        lambda model: setattr(model[1], "p", 0.1),
    ],
    ids=["unfreezing", "mode", "whole mode", "attribute"],
)
def test_what_the_loop_has_changed_comes_back(tmp_path, change):
    def program(launch):
        model = two_layers()
        model[0].requires_grad_(False)
        return trained(launch, model, each=lambda step: step == 1 and change(model))

    assert_exact(program, tmp_path)


def test_a_partial_state_dict_that_has_grown(tmp_path):
    def program(launch):
        model = Adapters()
        return trained(launch, model, each=lambda step: step == 1 and model.requires_grad_())

    assert_exact(program, tmp_path)


def test_a_trained_weight_that_a_state_dict_omits_is_named(tmp_path):
    class Forgetful(nn.Linear):
        def state_dict(self):
            return {"weight": self.weight.detach()}

    assert_told(lambda launch: trained(launch, Forgetful(4, 4)), tmp_path, "model.bias is trained")


def test_an_attribute_that_training_left_alone_is_the_programs(tmp_path):
    def program(launch):
        model = two_layers()
        model[1].p = 0.5 if launch.is_first else 0.25
        return trained(launch, model)[1].p

    Launch(tmp_path, stop=2)(program)
    assert Launch(tmp_path, is_first=False)(program) == 0.25


def test_a_model_that_was_saved_in_evaluation_mode_goes_on_training(tmp_path):
    def program(launch):
        launch.start(model=(model := two_layers()))
        modes = [part.training for part in model.modules()]
        for _ in launch.steps(2):
            model.eval()
        return modes

    assert all(assert_exact(program, tmp_path, stops=[1]))


def tie(model):
    model[2].weight = model[0].weight


@pytest.mark.parametrize(
    ("first", "later", "text"),
    [
        (None, lambda model: model[0].requires_grad_(False), "requires_grad"),
        (tie, None, "were tied"),
    ],
)
def test_what_the_user_has_changed_is_named(tmp_path, first, later, text):
    def program(launch):
        model = two_layers()
        if change := first if launch.is_first else later:
            change(model)
        launch.start(model=model)
        for _ in launch.steps(4):
            descend(model, torch.optim.SGD(model.parameters(), lr=0.1))
        return model[0].weight.detach()

    assert_told(program, tmp_path, text)


@pytest.mark.parametrize(("kind", "key"), [(Buffered, "table"), (Adapters, "base.weight")])
def test_a_tensor_that_is_not_saved_and_differs_is_named(tmp_path, kind, key):
    def program(launch):
        model = kind()
        if not launch.is_first:
            dict([*model.named_buffers(), *model.named_parameters()])[key].data.fill_(0.5)
        return trained(launch, model)

    assert_told(program, tmp_path, key)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].register_forward_hook(lambda *call: call[2] / 2),
        lambda model: model[0].weight.register_hook(torch.neg),
        lambda model: model.__setitem__(1, nn.Tanh()),
    ],
    ids=["hook", "hook on a weight", "submodule"],
)
def test_a_change_in_training_that_cannot_be_stored_is_named(tmp_path, change):
    def program(launch):
        return trained(launch, model := two_layers(), each=lambda step: step == 1 and change(model))

    assert_told(program, tmp_path, "cannot be stored")


def test_a_hook_that_each_launch_adds_gets_no_warning(tmp_path):
    def program(launch):
        model, hooks = Counting(), []

        def add_hook(_):
            hooks[:] = hooks or [model.register_forward_hook(lambda *_: None)]

        return trained(launch, model, each=add_hook)

    assert_exact(program, tmp_path)


def test_a_flag_is_not_restored_without_what_it_stands_for(tmp_path):
    class SetUpOnce(nn.Linear):
        is_ready, calls = False, 0

        def forward(self, x):
            if not self.is_ready:
                self.is_ready, self.activation = True, lambda y: y.tanh()
            self.calls += 1
            return self.activation(super().forward(x) * self.calls)

    assert_told(lambda launch: trained(launch, SetUpOnce(4, 4)), tmp_path, "activation")


class Doubled(nn.Linear):
    """Version 2 keeps half the weight, and doubles it in each pass."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[prefix + "weight"] = state[prefix + "weight"] / 2
        super()._load_from_state_dict(state, prefix, metadata, *rest)


class Trainer:
    def __init__(self, model):
        self.model = model

    def state_dict(self):
        return {"model": self.model.state_dict(), "step": 1}

    def load_state_dict(self, state):
        self.model.load_state_dict(state["model"])


@pytest.mark.parametrize("old", [nn.Linear, Doubled])
@pytest.mark.parametrize("way", ["module", "trainer", "dict", "whole"])
def test_a_module_upgrades_as_under_pytorchs_own_load(tmp_path, old, way):
    saved, loaded, expected = (nn.Sequential(kind(2, 2)) for kind in (old, Doubled, Doubled))
    expected.load_state_dict(saved.state_dict())
    wrap = Trainer if way == "trainer" else lambda model: model
    relight.save(tmp_path / "a.h5", {"m": saved.state_dict() if way == "dict" else wrap(saved)})
    if way == "whole":
        loaded.load_state_dict(relight.load(tmp_path / "a.h5")["m"])
    else:
        relight.load(tmp_path / "a.h5", {"m": wrap(loaded)})
    assert_close(loaded.state_dict(), expected.state_dict(), rtol=0, atol=0)


def pad_rows(module, state, prefix, *_):
    rows = state[prefix + "weight"]
    state[prefix + "weight"] = torch.cat([rows, module.weight[len(rows) :].detach()])


def rename_gamma(module, state, prefix, *_):
    state[prefix + "weight"] = state.pop(prefix + "gamma")


@pytest.mark.parametrize(
    ("saved", "hook"),
    [({"0.weight": torch.rand(3, 2)}, pad_rows), ({"0.gamma": torch.rand(5, 2)}, rename_gamma)],
)
def test_a_modules_hooks_adapt_before_anything_is_refused(tmp_path, saved, hook):
    relight.save(tmp_path / "a.h5", {"m": saved})
    model = nn.Sequential(nn.Embedding(5, 2))
    with pytest.raises(relight.IncompatibleError):
        relight.load(tmp_path / "a.h5", {"m": model})
    model[0].register_load_state_dict_pre_hook(hook)
    expected = copy.deepcopy(model)
    expected.load_state_dict(saved)
    relight.load(tmp_path / "a.h5", {"m": model})
    assert model[0].weight.equal(expected[0].weight)


def test_a_modules_own_load_state_dict_decides(tmp_path):
    class Resizing(nn.Embedding):
        def load_state_dict(self, state):
            if state["weight"].shape[1] == self.embedding_dim:
                self.weight.data = torch.empty_like(state["weight"])
            return super().load_state_dict(state)

    relight.save(tmp_path / "a.h5", {"m": (saved := Resizing(7, 2))})
    assert relight.load(tmp_path / "a.h5", {"m": (loaded := Resizing(3, 2))}).exact
    assert loaded.weight.equal(saved.weight)
    with pytest.raises(relight.IncompatibleError, match="size mismatch for weight"):
        relight.load(tmp_path / "a.h5", {"m": Resizing(7, 3)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantized_linear(tmp_path, per_channel):
    from torch.ao import quantization

    def quantized():
        config = quantization.default_dynamic_qconfig
        config = quantization.per_channel_dynamic_qconfig if per_channel else config
        return quantization.quantize_dynamic(two_layers().eval(), {nn.Linear: config})

    saved, loaded, x = quantized(), quantized(), torch.randn(3, 4)
    relight.save(tmp_path / "a.h5", {"m": saved})
    assert not loaded(x).equal(saved(x))
    assert relight.load(tmp_path / "a.h5", {"m": loaded}).exact
    assert loaded(x).equal(saved(x))
