"""Runs a small program straight through, and again with stops, in this process.

A program is a function of a `Launch`. It builds its objects anew, and returns what to compare.
"""

import gc
import random

import numpy as np
import torch
from torch.testing import assert_close

import relight

# Each launch collects the last one's objects, and need not look at PyTorch's for that.
gc.freeze()


class Holder:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Launch:
    def __init__(self, directory, stop=None, is_first=True):
        self.directory, self.stop, self.is_first = directory, stop, is_first
        self.run = self.report = None
        self.told = []

    def start(self, resume=None, options=None, **objects):
        self.run = relight.Run(self.directory, stop_at_step=self.stop, **options or {})
        self.report = self.run.track(objects).resume(**resume or {})
        return self.run

    def steps(self, count):
        while self.run.step < count:
            yield self.run.step
            if self.run.end_step().stop:
                break
        self.run.finish()

    def __call__(self, program):
        gc.collect()
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)
        relight.set_log_handler(lambda level, line: level == "warning" and self.told.append(line))
        try:
            return program(self)
        finally:
            relight.set_log_handler(None)
            if self.run:
                self.run.close()


def with_stops(program, directory, stops):
    """What the last launch returns, and the warnings of all."""
    told = []
    for stop in (*stops, None):
        launch = Launch(directory, stop, is_first=stop == (*stops, None)[0])
        result = launch(program)
        told += launch.told
    return result, told, launch.report


def plain(result):
    """Modules as their dense tensors."""
    if isinstance(result, torch.nn.Module):
        return [tensor.detach() for tensor in result.parameters()]
    return list(map(plain, result)) if isinstance(result, tuple | list) else result


def is_same(first, second):
    try:
        assert_close(plain(first), plain(second), rtol=0, atol=0, equal_nan=True)
    except AssertionError:
        return False
    return True


def assert_exact(program, directory, stops=(2, 3)):
    """The same bits, an exact report and no warning."""
    straight = Launch(directory / "straight")
    expected = straight(program)
    result, told, report = with_stops(program, directory / "stopped", stops)
    assert not straight.told + told, straight.told + told
    assert report.resumed and report.load.exact
    assert_close(plain(result), plain(expected), rtol=0, atol=0, equal_nan=True)
    return result


def assert_told(program, directory, text, stops=(2,)):
    """The resume differs indeed, and both its report and a warning say why."""
    expected = Launch(directory / "straight")(program)
    result, told, report = with_stops(program, directory / "stopped", stops)
    assert any(text in reason for reason in report.load.inexact_because), report.load
    assert any(text in line for line in told)
    assert not is_same(result, expected)


def descend(model, optimizer, width=4):
    optimizer.zero_grad()
    model(torch.randn(8, width)).square().mean().backward()
    optimizer.step()


def trained(launch, model, optimizer=None, steps=6, each=None, **more):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    launch.start(model=model, optimizer=optimizer, **more)
    for step in launch.steps(steps):
        if each:
            each(step)
        descend(model, optimizer)
    return model
