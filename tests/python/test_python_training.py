"""Optimizers, schedulers, the loader and a Run, in one Python process."""

import gc
import itertools
import multiprocessing
import os
import random
import signal
import threading
import time
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

import relight

STOCK = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD NAdam RAdam RMSprop Rprop"
OPTIMIZERS = {name: getattr(torch.optim, name) for name in STOCK.split()} | {
    "SGD": lambda parameters: torch.optim.SGD(parameters, momentum=0.9),
    "LBFGS": lambda parameters: torch.optim.LBFGS(parameters, lr=0.01, max_iter=3),
    "fused": lambda parameters: torch.optim.AdamW(parameters, torch.tensor(0.1), fused=True),
    "own state_dict": type(
        "Own", (torch.optim.Adam,), {"state_dict": lambda self: torch.optim.Adam.state_dict(self)}
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_resumes_exactly(tmp_path, name):
    def train(folder, until):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4))
        model[2].weight = model[0].weight
        optimizer = OPTIMIZERS[name](model.parameters())
        parts = [lr_scheduler.LinearLR(optimizer), lr_scheduler.MultiStepLR(optimizer, [2, 3])]
        schedule = lr_scheduler.SequentialLR(optimizer, parts, [2])
        run = relight.Run(tmp_path / folder).track(
            model=model, optimizer=optimizer, schedule=schedule
        )
        run.resume(require_exact=True)

        def loss():
            optimizer.zero_grad()
            (value := model(torch.randn(3, 4)).square().mean()).backward()
            return value.detach()

        while run.step < until:
            optimizer.step(loss)
            schedule.step()
            run.end_step()
        run.finish()
        return model.state_dict(), optimizer.state_dict()

    train("stopped", 1)
    train("stopped", 4)
    resumed, calm = train("stopped", 7), train("calm", 7)
    assert_close((resumed[0], resumed[1]["state"]), (calm[0], calm[1]["state"]), rtol=0, atol=0)
    assert resumed[1]["param_groups"] == calm[1]["param_groups"]


def test_moments_that_are_wider_than_their_parameter_stay_so(tmp_path):
    model = nn.Linear(2, 2, dtype=torch.bfloat16)
    saved, loaded = (torch.optim.SGD(model.parameters()) for _ in range(2))
    saved.state[model.weight] = {"master": torch.rand(2, 2), "warm": True, "cold": False, "step": 3}
    relight.save(tmp_path / "a.h5", {"model": model, "sgd": saved})
    relight.load(tmp_path / "a.h5", {"model": model, "sgd": loaded})
    assert_close(loaded.state[model.weight], saved.state[model.weight], rtol=0, atol=0)
    with pytest.raises(relight.IncompatibleError, match="saved by 'SGD', and this is Adam"):
        relight.load(
            tmp_path / "a.h5", {"model": model, "sgd": torch.optim.Adam(model.parameters())}
        )


def test_an_optimizer_that_goes_by_position_refuses_another_order(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    parameters, make = list(model.parameters()), OPTIMIZERS["own state_dict"]
    relight.save(tmp_path / "a.h5", {"model": model, "adam": make(parameters)})
    swapped = make(parameters[2:] + parameters[:2])
    with pytest.raises(relight.IncompatibleError, match=r"1\.weight stands where model\.0\.weight"):
        relight.load(tmp_path / "a.h5", {"model": model, "adam": swapped})


def test_an_optimizers_load_hooks_run(tmp_path):
    model, rates = nn.Linear(2, 2), []
    relight.save(tmp_path / "a.h5", {"m": model, "o": torch.optim.SGD(model.parameters(), 0.5)})
    loaded = torch.optim.SGD(model.parameters())
    loaded.register_load_state_dict_post_hook(lambda it: rates.append(it.param_groups[0]["lr"]))
    relight.load(tmp_path / "a.h5", {"m": model, "o": loaded})
    assert rates == [0.5]


class Augmented:
    def __len__(self):
        return 21

    def __getitem__(self, index):
        return torch.tensor(
            [index, random.random(), np.random.rand(), torch.rand(())], dtype=torch.float64
        )


def mixed(samples):
    return torch.stack(samples)[torch.randperm(len(samples))]


def test_the_loader_resumes_in_mid_epoch_with_any_workers(tmp_path):
    def loader(workers):
        return relight.DataLoader(
            Augmented(), global_batch=4, seed=5, num_workers=workers, collate_fn=mixed
        )

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, calm = states(), loader(0)
    expected = [*calm, *calm, *calm]
    assert states() == before and len(expected) == 3 * len(calm) == 18
    numbers = torch.cat(expected)[:, 1:].flatten()
    assert len(numbers.unique()) == len(numbers)

    first, second = loader(2), loader(1)
    batches = list(itertools.islice(itertools.chain(first, first), 8))
    relight.save(tmp_path / "a.h5", {"loader": first})
    next(second)  # so that it has fetched ahead from elsewhere
    relight.load(tmp_path / "a.h5", {"loader": second})
    assert (second.epoch, second.samples_seen) == (1, 29)
    assert_close([*batches, *second, *second], expected, rtol=0, atol=0)


def test_workers_outlive_the_signals_of_a_scheduler():
    loader = relight.DataLoader(Augmented(), global_batch=4, num_workers=1)
    next(loader)
    (worker,) = multiprocessing.active_children()
    assert os.system(f"kill -USR1 {worker.pid} && kill -TERM {worker.pid}") == 0
    assert len([*loader, *loader]) == 11
    with pytest.raises(relight.UsageError, match="takes no shuffle"):
        relight.DataLoader(Augmented(), global_batch=4, shuffle=True)


def test_the_loader_under_another_default_device():
    loader = relight.DataLoader(range(4), global_batch=4, collate_fn=sorted)
    with torch.device("meta"):
        assert next(loader) == [0, 1, 2, 3]


@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_workers_end_when_their_parent_says_so(start):
    loader = relight.DataLoader(
        range(8), global_batch=4, num_workers=1, multiprocessing_context=start
    )
    next(loader)
    (worker,) = multiprocessing.active_children()
    worker.terminate()
    worker.join(30)
    assert worker.exitcode == 0


def test_retention_reports_and_the_config(tmp_path):
    def start(**config):
        keep = relight.Keep(last=1, best=1, metric="val/loss")
        run = relight.Run(
            tmp_path, save_every=2, keep=keep, config=relight.Config(config, ["lr=2"])
        )
        return run.track(sampler=(sampler := relight.Sampler(5, global_batch=2))), sampler

    run, sampler = start(lr=1, out=tmp_path)
    assert not run.resume().resumed
    for loss in (9, 5, 9, 1, 9, 3, 9, 4):
        next(sampler)
        run.report({"val/loss": torch.tensor(float(loss), requires_grad=True)})
        saved = run.end_step().saved
    assert (saved.file.step, saved.best.step, saved.best.metric, run.epoch) == (8, 4, 1, 2)
    assert sorted(path.name[-4] for path in tmp_path.glob("step-*")) == ["4", "8"]
    assert relight.find_checkpoint(f"{tmp_path}@best") == saved.best.path
    assert run.finish() == 0

    run, sampler = start(lr=1, out="elsewhere")
    report = run.resume("best")
    assert (report.step, report.changed_config, sampler.samples_seen) == (4, ["out"], 7)


def test_mistakes_are_named(tmp_path):
    for options, message in [
        ({"save_every": 2.5}, "save_every: expected an integer"),
        ({"keep": relight.Keep(last="2")}, "keep: last: expected an integer"),
        ({"keep": 3}, "keep: expected a relight.Keep"),
        ({"local": True}, "local: expected a relight.Local"),
        ({"save_every": "10min"}, "or a relight.Interval"),
        ({"io": "fast"}, "unknown io mode"),
        ({"background": relight.Background(when_busy="drop")}, "'wait' or 'skip'"),
        ({"comm": 3}, "comm is neither"),
        ({"trial": object()}, "does not fit here"),
    ]:
        with pytest.raises(relight.UsageError, match=message):
            relight.Run(tmp_path, **options)
    with pytest.raises(relight.UsageError, match="name is empty"):
        relight.Run("")
    with pytest.raises(relight.UsageError, match="names nothing"):
        relight.load(tmp_path / "a.h5", {}, only=[])
    with closing(relight.Run(tmp_path)) as run:
        with pytest.raises(relight.UsageError, match="epoch: this int cannot be loaded in place"):
            run.track(epoch=0)
        with pytest.raises(relight.UsageError, match=r"as in track\(model=model\)"):
            run.track(torch.nn.Linear(1, 1))
        with pytest.raises(relight.UsageError, match="tracked already"):
            run.track(a={}).track(a=[])
        run.resume()
        run.save()
    with pytest.raises(relight.UsageError, match="closed"):
        run.end_step()
    with pytest.raises(relight.IncompatibleError, match="a dict in the file but a list here"):
        relight.Run(tmp_path).track(a=[]).resume()
    (tmp_path / "cut.h5").write_bytes((tmp_path / "last.h5").read_bytes()[:-1])
    with pytest.raises(relight.DamagedError):
        relight.load(tmp_path / "cut.h5")


def test_a_run_that_is_dropped_frees_its_lock(tmp_path):
    class Trainer(dict):
        state_dict = dict.copy
        load_state_dict = dict.update

    trainer = Trainer()
    trainer.run = relight.Run(tmp_path).track(trainer=trainer)
    del trainer
    gc.collect()
    assert relight.Run(tmp_path, lock_timeout=0).finish() == 0


def test_close_frees_the_lock_though_a_traceback_holds_the_run(tmp_path):
    run = relight.Run(tmp_path, save_every=1).track(bad=[object()])
    with pytest.raises(relight.UsageError) as raised:
        run.end_step()
    run.close()
    assert relight.Run(tmp_path, lock_timeout=0).finish() == 0 and raised.traceback


def test_the_gil_is_free_while_a_call_waits(tmp_path):
    holder = relight.Run(tmp_path)
    threading.Timer(0.2, holder.close).start()
    assert relight.Run(tmp_path, lock_timeout=30).finish() == 0


def test_a_random_scope_leaves_no_trace():
    own = np.random.default_rng(1)
    run = relight.Run(None).track(own={"dice": own})

    def draws():
        return random.random(), np.random.rand(), torch.rand(()).item(), own.random()

    with run.random_scope():
        expected = draws()
    with run.random_scope(seed=4):
        seeded = draws()
    assert draws() == expected != seeded
    with run.random_scope(seed=4):
        assert draws() == seeded


def test_pythons_own_signal_handler_still_runs(tmp_path):
    arrived = []
    former = signal.signal(signal.SIGUSR2, lambda *_: arrived.append(True))
    with closing(relight.Run(tmp_path)) as run:
        run.resume()
        signal.raise_signal(signal.SIGUSR2)
        assert any(run.end_step().saved for _ in range(2)) and arrived
    signal.signal(signal.SIGUSR2, former)


def test_the_optimizer_is_the_fence_and_a_change_before_it_is_caught(tmp_path):
    model = nn.Linear(300, 300)
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cpu")
    run = relight.Run(tmp_path, save_every=1, background=relight.Background(overlapped=True))
    run.track(model=model, optimizer=optimizer, scaler=scaler).resume()
    weights = [None]
    for factor in (1, 1, float("inf"), 1):  # the scaler skips the third step
        optimizer.zero_grad()
        scaler.scale(model(torch.ones(300)).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        run.end_step()
        weights.append(model.weight.detach().clone())
    with torch.no_grad():
        model.weight += 1
    with pytest.raises(relight.UsageError, match="model/weight changed before the fence"):
        run.end_step()
    for step in (1, 2, 3):
        saved = relight.load(tmp_path / f"step-{step:010}.h5")
        assert saved["model"]["weight"].equal(weights[step])
    assert not (tmp_path / f"step-{4:010}.h5").exists()
    relight.load(
        tmp_path / "last.h5", {"scaler": (new := torch.amp.GradScaler("cpu"))}, only=["scaler"]
    )
    assert new.get_scale() == 2.0**15


def test_parameters_that_no_optimizer_holds_are_copied_at_once(tmp_path):
    model, average = nn.Linear(2000, 2000), nn.Linear(2000, 2000)
    state = {"model": model, "sgd": torch.optim.SGD(model.parameters()), "the average": average}
    before = average.weight.detach().clone()
    pending = relight.save_async(tmp_path / "a.h5", state, overlapped=True)
    average.weight.data[-1] += 1  # which its version does not show
    pending.wait()
    assert relight.load(tmp_path / "a.h5")["the average"]["weight"].equal(before)


def test_a_whole_load_waits_for_a_save_to_its_file(tmp_path):
    relight.save(tmp_path / "a.h5", {"t": torch.zeros(1)})
    relight.save_async(tmp_path / "a.h5", {"t": torch.ones(1 << 22)})
    assert relight.load(tmp_path / "a.h5")["t"].all()


def test_save_async_keeps_the_earlier_value_and_tells_its_error(tmp_path):
    tensor, lines = torch.zeros(1 << 20), []
    relight.set_log_handler(lambda level, line: lines.append((level, line)))
    pending = relight.save_async(tmp_path / "a.h5", {"t": tensor}, step=3)
    tensor += 1
    while not pending.ready():
        time.sleep(0.001)
    assert pending.wait().step == 3 and not relight.load(tmp_path / "a.h5")["t"].any()
    with pytest.raises(relight.IoError, match="No such file"):
        relight.save_async(tmp_path / "absent/a.h5", {"t": tensor}).wait()
    relight.Run(tmp_path / "run", stop_at_step=1).end_step()
    relight.set_log_handler(None)
    assert ("info", "stopping (stop_at_step)") in lines
