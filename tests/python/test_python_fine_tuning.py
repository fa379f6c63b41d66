"""`Trainable`, and loads that leave out or convert."""

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

import relight
from resuming import Launch, assert_exact, descend, trained


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.h5"


def net(classes=3, seed=1):
    torch.manual_seed(seed)
    layers = {"base": nn.Linear(4, 256), "wide": nn.Linear(256, 256), "norm": nn.BatchNorm1d(256)}
    model = nn.Sequential()
    for name, layer in (layers | {"head": nn.Linear(256, classes)}).items():
        model.add_module(name, layer.requires_grad_(name == "head"))
    return model


def with_adam(model):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    return {"model": model, "optimizer": optimizer}


def stepped(state):
    model = state["model"]
    descend(model, state["optimizer"])
    return state


def test_only_what_trains_or_has_changed_is_stored(path):
    state = with_adam(model := net())
    part = relight.Trainable(model)
    stepped(state)
    model.base.weight.data[17, 2] += 1  # which no version shows
    assert relight.save(path, state | {"model": part}).file_bytes < 256 * 256 * 4 / 2
    stored = relight.load(path)["model"]
    assert {"base.weight", "head.bias", "norm.running_mean"} <= set(stored)
    assert not {"base.bias", "wide.weight"} & set(stored)
    for wrap in (relight.Trainable, lambda it: it):
        fresh = with_adam(other := net())
        assert relight.load(path, fresh | {"model": wrap(other)}).exact
        assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
    relight.save(path, {"model": relight.Trainable(model)})
    assert "base.weight" in relight.load(path)["model"]


def test_a_changed_base_is_named(path):
    relight.save(path, {"model": relight.Trainable(net())})
    other = net()
    other.wide.weight[200, 100] *= -1
    other.head.bias.data.zero_()
    with pytest.raises(relight.IncompatibleError, match=r"another base, in wide\.weight\. "):
        relight.load(path, {"model": other})
    assert not other.head.bias.any()
    assert "wide.weight" in relight.load(path, {"model": other}, keys="lenient").inexact_because[0]
    assert relight.load(path, {"model": other}, exclude=["model.wide"]).excluded
    with pytest.raises(relight.UsageError, match="lacks the frozen weights"):
        relight.export(path, path.parent / "out")


def test_a_layer_that_is_thawed_and_frozen_again_resumes(tmp_path):
    def program(launch):
        state = with_adam(model := net())
        launch.start(**state | {"model": relight.Trainable(model)})
        for step in launch.steps(6):
            model.wide.requires_grad_(step == 2)
            stepped(state)
        return model

    assert_exact(program, tmp_path, stops=(1, 3, 4, 5))


def test_a_resized_head_is_left_out_with_its_moments(path):
    relight.save(path, saved := stepped(with_adam(net().requires_grad_())))
    state = with_adam(model := net(classes=5, seed=2).requires_grad_())
    head = model.head.weight.clone()
    with pytest.raises(relight.IncompatibleError, match="does not fit"):
        relight.load(path, state)
    report = relight.load(path, state, exclude=["model/head"])
    assert {"model/head.weight", "optimizer/model.head.bias.exp_avg"} <= set(report.excluded)
    assert not report.exact and not report.missing and not report.unused
    assert torch.equal(model.head.weight, head)
    assert torch.equal(model.wide.weight, saved["model"].wide.weight)
    assert model.wide.weight in state["optimizer"].state
    assert model.head.weight not in state["optimizer"].state
    stepped(state)


def test_patterns_and_whole_names(path):
    relight.save(path, saved := stepped(with_adam(net())))
    state = with_adam(model := net(seed=2))
    report = relight.load(path, state, exclude=["optimizer", "*.bias"])
    assert not state["optimizer"].state and "model/wide.bias" in report.excluded
    assert torch.equal(model.wide.weight, saved["model"].wide.weight)
    assert not torch.equal(model.wide.bias, saved["model"].wide.bias)
    assert relight.load(path, {"model": model}, exclude=["optimizer"]).unused == []
    with pytest.raises(relight.UsageError, match=r"'model\.haed', which matches no entry"):
        relight.load(path, state, exclude=["model.haed"])


def test_a_requeued_job_does_not_leave_out_its_own_optimizer(tmp_path):
    Launch(tmp_path, stop=2)(lambda launch: trained(launch, nn.Linear(4, 1)))

    def program(launch):
        state = with_adam(nn.Linear(4, 1))
        launch.start({"exclude": ["optimizer"]}, **state)
        for _ in launch.steps(6):
            stepped(state)
        return [int(one["step"]) for one in state["optimizer"].state.values()]

    assert Launch(tmp_path, stop=4)(program) == [2, 2]
    assert (launch := Launch(tmp_path))(program) == [4, 4]
    assert launch.report.load.exact


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_types_are_converted_as_pytorch_does_when_that_is_asked_for(path, dtype):
    def tied():
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        model[1].weight = model[0].weight
        return model

    relight.save(path, saved := stepped(with_adam(tied())))
    state = with_adam(model := tied().to(dtype))
    with pytest.raises(relight.IncompatibleError, match="float32"):
        relight.load(path, state)
    report = relight.load(path, state, dtypes="lenient")
    assert {"model/1.weight", "optimizer/model.1.bias.exp_avg"} <= set(report.converted)
    assert not report.exact
    moments = [one["optimizer"].state[one["model"][1].bias]["exp_avg"] for one in (state, saved)]
    assert_close(moments[0], moments[1].to(dtype), rtol=0, atol=0)
    assert_close(model.state_dict(), saved["model"].to(dtype).state_dict(), rtol=0, atol=0)
    model(torch.ones(4, dtype=dtype)).sum().backward()
    state["optimizer"].step()
    with pytest.raises(relight.IncompatibleError, match="int32"):
        relight.load(path, {"model": {"0.bias": torch.zeros(4).int()}}, dtypes="lenient")


def test_the_programs_new_rate_and_schedule_are_kept_and_listed(path):
    def scheduled(rate, length):
        optimizer = torch.optim.Adam((model := nn.Linear(4, 1)).parameters(), lr=rate)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, length)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    relight.save(path, stepped(scheduled(0.1, 10)))
    report = relight.load(path, state := scheduled(0.5, 99), settings="new")
    assert (state["optimizer"].param_groups[0]["lr"], state["scheduler"].T_max) == (0.5, 99)
    assert all(any(name in one for one in report.inexact_because) for name in ("lr", "T_max"))


def test_a_step_can_be_set_once_and_saved_on_demand(tmp_path):
    run = relight.Run(tmp_path, background=True).track(progress={})
    run.resume()
    run.step = 40
    for step in range(41, 45):
        run.end_step(save=step == 42)
    with pytest.raises(relight.UsageError, match="right after a fresh start"):
        run.step = 0
    run.finish()
    assert [relight.open(one).step for one in sorted(tmp_path.glob("step-*"))] == [42, 44]


def test_a_model_without_a_config_is_exported_with_a_note(path):
    relight.save(path, state := stepped(with_adam(net())))
    assert "config.json" in relight.export(path, path.parent / "out")[0]
    written = safetensors.torch.load_file(path.parent / "out/model.safetensors")
    assert_close(written, dict(state["model"].state_dict()), rtol=0, atol=0)


def test_export_takes_the_commands_names_of_types_and_no_empty_choice(path):
    relight.save(path, {"model": net()})
    relight.export(path, out := path.parent / "half.safetensors", dtype="bf16")
    written = safetensors.torch.load_file(out).values()
    assert {one.dtype for one in written if one.is_floating_point()} == {torch.bfloat16}
    with pytest.raises(relight.UsageError, match="`only` is empty"):
        relight.export(path, path.parent / "none", only=[])
