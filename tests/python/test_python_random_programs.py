"""Random small programs, stopped at random steps, end with the same bits or name a reason.

RELIGHT_PROGRAMS says how many, and RELIGHT_SEED the first one. `make test-programs` runs 1,000.
"""

import collections
import os
import random

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import relight
from resuming import Launch, is_same, with_stops

WIDTH, STEPS = 4, 12


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.passes = 0
        self.register_buffer("mean", torch.zeros(WIDTH), persistent=False)

    def forward(self, x):
        self.passes += 1
        self.mean.lerp_(x.detach().mean(0), 0.3)
        return x - self.mean + torch.randn_like(x) / self.passes


LAYERS = [
    lambda: nn.Linear(WIDTH, WIDTH),
    lambda: nn.LazyLinear(WIDTH),
    lambda: nn.BatchNorm1d(WIDTH, momentum=None),
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
    nn.Dropout,
    nn.PReLU,
    Noisy,
]
OPTIMIZERS = [
    lambda groups: optim.SGD(groups, lr=0.02),
    lambda groups: optim.SGD(groups, lr=0.02, momentum=0.9, nesterov=True),
    lambda groups: optim.AdamW(groups, amsgrad=True),
    lambda groups: optim.Adam(groups, fused=True),
    lambda groups: optim.RMSprop(groups, momentum=0.5, centered=True),
    optim.NAdam,
    optim.Adafactor,
    optim.ASGD,
]
SCHEDULERS = [
    lambda it: lr_scheduler.StepLR(it, 2, 0.5),
    lambda it: lr_scheduler.LambdaLR(it, lambda step: step / 5),
    lambda it: lr_scheduler.CosineAnnealingWarmRestarts(it, 2, 2),
    lambda it: lr_scheduler.OneCycleLR(it, 0.05, 40, cycle_momentum=False),
    lambda it: lr_scheduler.SequentialLR(
        it, [lr_scheduler.LinearLR(it), lr_scheduler.ExponentialLR(it, 0.9)], [2]
    ),
]
# Each is told by a reason with this text.
MISTAKES = {"optimizer": "is not tracked", "loader": "DataLoader", "range": "loader.epochs"}


class Augmented:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.rand(WIDTH) + index / 10 + random.random() + np.random.rand()


class Program:
    """All that it does follows from the seed."""

    def __init__(self, seed):
        dice = self.dice = random.Random(seed)
        self.layers = [LAYERS[0], *dice.choices(LAYERS, k=dice.randint(1, 4)), LAYERS[0]]
        self.is_tied, self.is_frozen, self.has_average = (dice.random() < 0.3 for _ in range(3))
        self.thaw_at = dice.choice([None, dice.randrange(STEPS)])
        self.groups = dice.choice(["one", "two", "two optimizers", "added"])
        self.add_at = dice.randrange(STEPS)
        self.optimizers = dice.choices(OPTIMIZERS, k=2)
        self.scheduler = dice.choice([None, *SCHEDULERS]) if self.groups != "added" else None
        self.accumulation = dice.choice([1, 1, 2, 3])
        self.zeroing = dice.choice(["before", "after", "in place"])
        self.workers = dice.choice([0, 0, 0, 1, 2])
        self.loop = dice.choice(["steps", "epochs"])
        self.background = dice.choice([False, True, relight.Background(overlapped=True)])
        self.mistake = dice.choice([*MISTAKES, *[None] * 12])
        self.stops = sorted(dice.sample(range(1, STEPS), dice.randint(1, 3)))

    def build(self):
        model = nn.Sequential(*(make() for make in self.layers))
        if self.is_tied:
            model[-1].weight = model[0].weight
        model[0].bias.requires_grad_(not self.is_frozen)
        first, *rest = model.parameters()
        groups = {
            "one": [[{"params": [first, *rest]}]],
            "two": [[{"params": [first], "lr": 0.005}, {"params": rest, "weight_decay": 0.1}]],
            "two optimizers": [[{"params": [first]}], [{"params": rest}]],
            "added": [[{"params": rest}]],
        }[self.groups]
        return model, [make(own) for make, own in zip(self.optimizers, groups, strict=False)]

    def __call__(self, launch):
        model, optimizers = self.build()
        schedulers = [self.scheduler(one) for one in optimizers if self.scheduler]
        loader = relight.DataLoader(Augmented(), global_batch=3, num_workers=self.workers)
        average = {"bias": model[-1].bias.detach()}
        objects = {"model": model, "average": average, "schedulers": schedulers}
        objects |= {"optimizer": optimizers, "loader": loader}
        objects.pop(self.mistake, None)
        run = launch.start(options={"save_every": 5, "background": self.background}, **objects)

        def step(batch):
            if run.step == self.thaw_at:
                model[0].bias.requires_grad_(True)
            if run.step == self.add_at and self.groups == "added":
                optimizers[0].add_param_group({"params": [model[0].weight], "lr": 0.003})
            if self.zeroing != "after" and run.step % self.accumulation == 0:
                model.zero_grad(set_to_none=self.zeroing == "before")
            model(batch).square().mean().backward()
            if (run.step + 1) % self.accumulation == 0:
                for one in optimizers + (schedulers if self.loop == "steps" else []):
                    one.step()
                if self.zeroing == "after":
                    model.zero_grad()
                if self.has_average:
                    average["bias"] = average["bias"].lerp(model[-1].bias.detach(), 0.5)
            return run.end_step().stop

        def train():
            while self.loop == "steps" and run.step < STEPS:
                if step(next(loader)):
                    return
            epochs = range(loader.epoch, 3) if self.mistake == "range" else loader.epochs(3)
            for _ in epochs if self.loop == "epochs" else ():
                for batch in loader:
                    if step(batch):
                        return
                for scheduler in schedulers:
                    scheduler.step()

        train()
        run.finish()
        states = [one.state_dict()["state"] for one in optimizers]
        return model.state_dict(), average, states, torch.get_rng_state()


@pytest.mark.filterwarnings("ignore")
def test_random_programs_resume_exactly_or_say_why(tmp_path):
    first, count = int(os.getenv("RELIGHT_SEED", 1)), int(os.getenv("RELIGHT_PROGRAMS", 40))
    outcomes = collections.Counter()
    for seed in range(first, first + count):
        program = Program(seed)
        expected = (straight := Launch(tmp_path / f"{seed} straight"))(program)
        result, told, _ = with_stops(program, tmp_path / f"{seed} stopped", program.stops)
        if program.mistake is None:
            assert straight.told + told == [], seed
        if is_same(result, expected):
            outcomes["the same, with a warning" if told else "the same"] += 1
        else:
            assert any(MISTAKES[program.mistake] in line for line in told), seed
            outcomes["different, with the reason"] += 1
    print(dict(outcomes))
    assert outcomes["the same"] > count / 2
