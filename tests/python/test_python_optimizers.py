"""Gradients, groups, settings and what is not tracked. An uninterrupted run is the oracle."""

import argparse
import dataclasses

import pytest
import torch
from torch import nn
from torch.optim import SGD, AdamW, lr_scheduler

import relight
from resuming import Launch, assert_exact, assert_told, descend, trained, with_stops


def two_layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))


@pytest.mark.parametrize("zeroing", ["before", "after", "in place", "never"])
@pytest.mark.parametrize("accumulation", [1, 3])
def test_gradients_resume_however_they_are_zeroed(tmp_path, zeroing, accumulation):
    def program(launch):
        model = two_layers()
        optimizer = AdamW(model.parameters())
        launch.start(model=model, optimizer=optimizer)
        for step in launch.steps(12):
            if zeroing in ("before", "in place") and step % accumulation == 0:
                optimizer.zero_grad(set_to_none=zeroing == "before")
            # Later batches do not reach the second layer.
            (model if step < 4 else model[0])(torch.randn(2, 4)).square().sum().backward()
            if (step + 1) % accumulation == 0:
                optimizer.step()
                if zeroing == "after":
                    optimizer.zero_grad()
        return model

    assert_exact(program, tmp_path, stops=(4, 5, 6, 7, 9))


def test_gradients_that_a_step_has_used_take_no_room(tmp_path):
    Launch(tmp_path)(lambda launch: trained(launch, two_layers()))
    names = relight.load(tmp_path / "last.h5", {}, keys="lenient").unused
    assert "model/0.weight" in names and not [name for name in names if "gradients" in name]


def test_sparse_gradients_and_momentum(tmp_path):
    def program(launch):
        model = nn.Embedding(10, 4, sparse=True)
        optimizer = SGD(model.parameters(), lr=0.1, momentum=0.9)
        launch.start(model=model, optimizer=optimizer)
        for step in launch.steps(8):
            model(torch.randint(10, (6,))).square().sum().backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
        return model

    assert_exact(program, tmp_path, stops=(2, 3, 5))


@pytest.mark.parametrize("how", ["group", "named group", "appended"])
def test_parameters_that_are_added_in_training(tmp_path, how):
    def program(launch):
        model = two_layers()
        listed = nn.Module.named_parameters if how == "named group" else nn.Module.parameters
        optimizer = AdamW(listed(model[1]))

        def add(step):
            if step == 1 and how == "appended":
                optimizer.param_groups[0]["params"] += model[0].parameters()
            elif step == 1:
                optimizer.add_param_group({"params": listed(model[0]), "betas": (0.5, 0.6)})

        return trained(launch, model, optimizer, each=add), optimizer.param_groups[-1]["betas"]

    assert_exact(program, tmp_path)


def test_a_group_that_the_user_has_dropped_is_refused(tmp_path):
    def program(launch):
        model = two_layers()
        groups = [{"params": part.parameters()} for part in model][: 1 + launch.is_first]
        trained(launch, model, AdamW(groups))

    with pytest.raises(relight.IncompatibleError, match=r"Not asked for: optimizer/model\.1"):
        with_stops(program, tmp_path, [2])


@dataclasses.dataclass
class Direction:
    signs: torch.Tensor


class Projector:
    def __init__(self, mask):
        self.mask = mask


class Outer(torch.optim.Optimizer):
    """Holds an optimizer, a count, and objects in its state."""

    def __init__(self, parameters, make=lambda p: Direction(torch.rand_like(p))):
        super().__init__(parameters, {"lr": 0.1})
        self.base, self.count, self.make = AdamW(self.param_groups), 0, make

    def step(self):
        self.count += 1
        for parameter in self.param_groups[0]["params"]:
            if not self.state[parameter]:
                self.state[parameter]["helper"] = self.make(parameter)
            (factor,) = vars(self.state[parameter]["helper"]).values()
            parameter.grad *= factor + self.count
        self.base.step()


def test_an_optimizer_of_ones_own(tmp_path):
    def program(launch):
        return trained(launch, model := two_layers(), Outer(model.parameters()))

    assert_exact(program, tmp_path)


def test_state_that_cannot_be_stored_shows_after_the_first_step_and_an_adapter_helps(tmp_path):
    def program(launch, steps=6):
        model = two_layers()
        optimizer = Outer(model.parameters(), lambda p: Projector(torch.rand_like(p)))
        return trained(launch, model, optimizer, steps, lambda step: seen.append(len(launch.told)))

    seen, launch = [], Launch(tmp_path / "refused")
    with pytest.raises(relight.UsageError, match=r"Projector.*register_adapter"):
        launch(program)
    assert seen[:2] == [0, 1] and "a save would fail" in launch.told[0]
    relight.register_adapter(Projector, lambda it: it.mask, lambda _, mask: Projector(mask))
    assert_exact(program, tmp_path)


def test_what_cannot_be_saved_is_refused_by_a_fresh_resume(tmp_path):
    class Broken:
        def state_dict(self):
            raise AttributeError("not stateful")

        load_state_dict = print

    with pytest.raises(relight.CallbackError, match=r"loader: .*not stateful"):
        Launch(tmp_path)(lambda launch: launch.start(loader=Broken()))
    with pytest.raises(relight.UsageError, match=r"\['f'\] is a builtins.function"):
        Launch(tmp_path)(lambda launch: launch.start(data={"f": lambda: 0}))


@pytest.mark.parametrize("scheduled", [False, True])
def test_groups_in_another_order(tmp_path, scheduled):
    def program(launch):
        model = two_layers()
        groups = [{"params": part.parameters(), "lr": 0.1 / n} for n, part in enumerate(model, 1)]
        optimizer = AdamW(groups if launch.is_first else groups[::-1])
        if not scheduled:
            return trained(launch, model, optimizer)
        scheduler = lr_scheduler.LambdaLR(optimizer, lambda _: 1)
        return trained(launch, model, optimizer, each=lambda n: n and scheduler.step(), s=scheduler)

    assert_told(program, tmp_path, "order") if scheduled else assert_exact(program, tmp_path)


@pytest.mark.parametrize("forgotten", ["AdamW", "StepLR", "GradScaler", None])
def test_what_is_in_use_and_not_tracked_is_named(tmp_path, forgotten):
    def program(launch):
        model = two_layers()
        optimizer, scaler = AdamW(model.parameters()), torch.amp.GradScaler("cpu", 4, 2, 0.5, 3)
        scheduler = lr_scheduler.StepLR(optimizer, 3)
        objects = {type(one).__name__: one for one in (model, optimizer, scheduler, scaler)}
        launch.start(**{name: one for name, one in objects.items() if name != forgotten})
        for _ in launch.steps(7):
            optimizer.zero_grad()
            scaler.scale(model(torch.randn(2, 4)).square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
        return model, scaler.get_scale()

    assert_told(program, tmp_path, forgotten) if forgotten else assert_exact(program, tmp_path)


def test_an_untracked_optimizer_with_no_state_is_named_once_it_has_grown(tmp_path):
    def program(launch):
        optimizer = SGD((model := two_layers())[1].parameters(), lr=0.1)
        launch.start(model=model)
        for step in launch.steps(4):
            if step == 1:
                optimizer.add_param_group({"params": model[0].parameters()})
            descend(model, optimizer)
        return model

    assert_told(program, tmp_path, "SGD")


def test_optimizers_that_need_no_tracking_get_no_warning(tmp_path):
    class Trainer:
        def __init__(self):
            self.model = two_layers()
            self.parts = [self.model, optimizer := AdamW(self.model.parameters())]
            self.parts.append(lr_scheduler.StepLR(optimizer, 2))

        def state_dict(self):
            return [part.state_dict() for part in self.parts]

        def load_state_dict(self, states):
            for part, state in zip(self.parts, states, strict=True):
                part.load_state_dict(state)

    def program(launch):
        trainer, other, probe = Trainer(), nn.Linear(4, 4), nn.Linear(4, 1)
        stateless, of_probe = SGD(other.parameters(), lr=0.1), AdamW(probe.parameters())
        run = launch.start(trainer=trainer, other=other)
        for _ in launch.steps(6):
            descend(*trainer.parts[:2])
            trainer.parts[2].step()
            descend(other, stateless)
            with run.random_scope():
                descend(probe, of_probe)
        return trainer.model, other

    assert_exact(program, tmp_path)


def with_settings(rate, length, limit, choice):
    def program(launch):
        model = two_layers()
        optimizer = SGD(model.parameters(), lr=rate)
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, length)
        progress = {"limit": limit, "seen": 0, "name": f"run-2026-{rate}"}
        objects = {"model": model, "sgd": optimizer, "schedule": scheduler, "progress": progress}
        launch.start({"settings": choice}, flags=argparse.Namespace(size=limit), **objects)
        found = [optimizer.param_groups[0]["lr"], scheduler.T_max, dict(progress)]
        for _ in launch.steps(9):
            descend(model, optimizer)
            scheduler.step()
            progress["seen"] += 1
        return found

    return program


def test_a_changed_setting_is_named_at_every_launch_and_the_user_chooses(tmp_path):
    Launch(tmp_path, stop=2)(with_settings(0.5, 4, 7, "saved"))
    for stop in (2, 3):
        launch = Launch(tmp_path, stop + 1)
        _, length, progress = launch(with_settings(0.25, 40, 8, "saved"))
        assert (length, progress) == (4, {"limit": 7, "seen": stop, "name": "run-2026-0.5"})
        assert launch.report.load.exact and "T_max was 4 and is now 40" in launch.told[0]
        assert launch.report.load.overwritten_settings == [
            "flags.size was 7 and is now 8",
            "progress.limit was 7 and is now 8",
            "schedule.T_max was 4 and is now 40",
            "schedule.base_lrs was [0.5] and is now [0.25]",
            "sgd.initial_lr of the group of model.0.bias was 0.5 and is now 0.25",
        ]

    Launch(tmp_path / "new", stop=2)(with_settings(0.5, 4, 7, "saved"))
    launch = Launch(tmp_path / "new", stop=3)
    rate, length, progress = launch(with_settings(0.25, 40, 8, "new"))
    assert (rate, length) == (pytest.approx(0.125), 40) and not launch.report.load.exact
    assert (progress["limit"], progress["seen"]) == (8, 2)
    again = Launch(tmp_path / "new")
    again(with_settings(0.25, 40, 8, "saved"))
    assert again.report.load.exact and not again.told


@pytest.mark.parametrize("choice", ["saved", "new"])
def test_a_new_key_and_a_rate_in_a_tensor_are_settings_too(tmp_path, choice):
    def program(launch):
        config = {"b": 1, "queue": 2} | ({} if launch.is_first else {"a": 3})
        model, rate = two_layers(), torch.tensor(0.5 if launch.is_first else 0.25)
        launch.start({"settings": choice}, m=model, o=AdamW(model.parameters(), rate), c=config)
        for _ in launch.steps(3):
            config.pop("queue", None)
        return config, rate.item()

    result, told, _ = with_stops(program, tmp_path, [2])
    assert result == (({"b": 1}, 0.5) if choice == "saved" else ({"b": 1, "a": 3}, 0.25))
    assert "c.a was" in told[0] and "o.lr of" in told[0] and "queue" not in told[0]


def test_a_rate_that_training_has_changed_is_no_setting(tmp_path):
    def program(launch):
        optimizer = SGD((model := two_layers()).parameters(), lr=0.1)
        group = optimizer.param_groups[0]
        return trained(launch, model, optimizer, each=lambda _: group.update(lr=group["lr"] / 2))

    assert_exact(program, tmp_path)


def test_without_a_run_the_constructors_arguments_are_compared(tmp_path):
    def state(decay, length):
        optimizer = AdamW((model := two_layers()).parameters(), weight_decay=decay)
        return {"m": model, "o": optimizer, "s": lr_scheduler.CosineAnnealingLR(optimizer, length)}

    relight.save(tmp_path / "a.h5", state(0.1, 4))
    assert not relight.load(tmp_path / "a.h5", state(0.1, 4)).overwritten_settings
    report = relight.load(tmp_path / "a.h5", loaded := state(0.2, 8))
    assert len(report.overwritten_settings) == 2 and loaded["s"].T_max == 4
    relight.load(tmp_path / "a.h5", loaded := state(0.2, 8), settings="new")
    assert (loaded["o"].param_groups[0]["weight_decay"], loaded["s"].T_max) == (0.2, 8)
