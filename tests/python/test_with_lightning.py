"""The callback in one process. Lightning without it is the oracle."""

import lightning as L
import pytest
import torch
import torchmetrics
from lightning.pytorch import callbacks
from torch import nn
from torch.testing import assert_close
from torch.utils import data

import relight
from compatibility import go_on_with
from relight.integrations.lightning import Checkpoint
from resuming import Launch

pytestmark = pytest.mark.filterwarnings("ignore")


class Noisy(data.Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return torch.arange(4.0) * index / 20 + torch.rand(4)


class Stream(data.IterableDataset):
    def __iter__(self):
        dice = torch.Generator().manual_seed(2)
        return (torch.rand(4, generator=dice) for _ in range(20))


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
        self.mean, self.history = torchmetrics.MeanMetric(), []

    def loss(self, batch):
        batch = sum(batch) if isinstance(batch, list) else batch
        return (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()

    def on_train_start(self):
        self.noise = torch.rand(())

    def on_train_epoch_start(self):
        self.noise = self.noise + torch.rand(())

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch) * (1 + self.noise + batch_idx)
        self.mean(loss.detach())
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def on_train_epoch_end(self):
        self.history.append(sorted((k, float(v)) for k, v in self.trainer.callback_metrics.items()))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.05)
        schedulers = torch.optim.lr_scheduler
        plateau = schedulers.ReduceLROnPlateau(optimizer, factor=0.9, patience=0, threshold=0.9)
        return [optimizer], [
            {"scheduler": schedulers.ExponentialLR(optimizer, 0.9), "interval": "step"},
            {"scheduler": schedulers.ExponentialLR(optimizer, 0.8)},
            {"scheduler": plateau, "monitor": "train_loss"},
        ]


class Manual(Model):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.Adam(self.net[n].parameters()) for n in (0, 3)]


class Counting(L.Callback):
    batches = validations = 0

    def on_train_batch_end(self, *_):
        self.batches += 1

    def on_validation_end(self, trainer, _):
        self.validations += not trainer.sanity_checking

    def state_dict(self):
        return {"batches": self.batches}

    def load_state_dict(self, state):
        self.batches = state["batches"]

    def on_save_checkpoint(self, trainer, module, checkpoint):
        checkpoint["validations"] = self.validations

    def on_load_checkpoint(self, trainer, module, checkpoint):
        self.validations = checkpoint["validations"]


def shuffled(**options):
    return data.DataLoader(Noisy(), 4, shuffle=True, **options)


def fit(checkpoint, loader=shuffled, model=Model, more=list, **options):
    def program(_):
        options_with_defaults = {"max_epochs": 3, "enable_checkpointing": False} | options
        trainer = L.Trainer(
            callbacks=[counting := Counting(), *more(), *filter(None, [checkpoint])],
            logger=False,
            enable_model_summary=False,
            **options_with_defaults,
        )
        trainer.fit(module := model(), loader(), data.DataLoader(Noisy(), 10))
        counts = [
            trainer.global_step,
            trainer.current_epoch,
            counting.batches,
            counting.validations,
        ]
        return module.state_dict(), module.history, counts

    result = (launch := Launch(None))(program)
    assert not [line for line in launch.told if "has a finite 'val_loss' yet" not in line]
    return result


def stop_at(step, directory, **options):
    with pytest.raises(SystemExit, match="75"):
        fit(Checkpoint(directory, stop_at_step=step), **options)


CASES = {
    "plain": {},
    "accumulating": {"accumulate_grad_batches": 2, "val_check_interval": 3, "max_epochs": 4},
    "by steps": {"max_steps": 13, "check_val_every_n_epoch": None, "val_check_interval": 4},
    "limited": {"limit_train_batches": 3, "max_epochs": 4, "check_val_every_n_epoch": 2},
    "workers": {"loader": lambda: shuffled(num_workers=1, persistent_workers=True)},
    "stream": {"loader": lambda: data.DataLoader(Stream(), 4)},
    "two loaders": {"loader": lambda: [shuffled(), data.DataLoader(torch.rand(8, 4), 4, True)]},
    "relight's loader": {"loader": lambda: relight.DataLoader(Noisy(), global_batch=4)},
    "manual": {"model": Manual},
    "callbacks": {
        "max_epochs": 9,
        "more": lambda: [
            callbacks.EarlyStopping("val_loss", min_delta=1e9, patience=3),
            callbacks.GradientAccumulationScheduler({1: 2}),
            callbacks.WeightAveraging(),
        ],
    },
}


@pytest.mark.parametrize("case", CASES)
def test_stops_in_mid_epoch_and_at_its_end_change_nothing(tmp_path, case):
    options = CASES[case]
    # Plain Lightning starts the first epoch's loader before the hooks that draw here.
    expected = fit(Checkpoint(None), **options)
    for step in (1, 3, 4, 5, 6, 8, 10):
        stop_at(step, tmp_path, **options)
    result = fit(checkpoint := Checkpoint(tmp_path), **options)
    assert checkpoint.resume_report.step == 10 and checkpoint.resume_report.load.exact
    assert result[1:] == expected[1:]
    assert_close(result[0], expected[0], rtol=0, atol=0)
    assert fit(Checkpoint(tmp_path), **options)[2][0] == expected[2][0]


def test_the_training_is_that_of_plain_lightning_and_can_be_made_longer(tmp_path):
    class Quiet(Model):
        noise, on_train_start, on_train_epoch_start = 0, lambda _: None, lambda _: None

    fit(Checkpoint(tmp_path), model=Quiet, max_steps=7)
    result, expected = (fit(one, model=Quiet) for one in (Checkpoint(tmp_path), None))
    assert result[1:] == expected[1:]
    assert_close(result[0], expected[0], rtol=0, atol=0)


def test_logged_metrics_choose_what_is_kept(tmp_path):
    keep = relight.Keep(last=1, metric="val_loss", higher_is_better=True)
    _, history, _ = fit(Checkpoint(tmp_path, save_every=2, keep=keep, background=True))
    losses = [dict(epoch)["val_loss"] for epoch in history]
    with relight.open(f"{tmp_path}@best") as best:
        assert (best.step, best.metrics["val_loss"]) == (
            5 + 5 * losses.index(max(losses)),
            max(losses),
        )
        assert len(list(tmp_path.glob("step-*.h5"))) == len({best.step, 15})


def test_another_batch_size_ends_the_epoch_with_its_validation(tmp_path):
    stop_at(2, tmp_path)
    trainer = L.Trainer(
        callbacks=[counting := Counting(), Checkpoint(tmp_path)],
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(Model(), data.DataLoader(Noisy(), 2, shuffle=True), data.DataLoader(Noisy(), 10))
    assert (counting.batches, counting.validations) == (2 + 6, 1)


def test_what_would_resume_wrongly_fails_at_once(tmp_path, monkeypatch):
    with pytest.raises(relight.UsageError, match="reload_dataloaders"):
        fit(Checkpoint(tmp_path), reload_dataloaders_every_n_epochs=1)
    monkeypatch.delattr(L.pytorch.loops._FitLoop, "_load_combined_loader_states")
    with pytest.raises(relight.UsageError, match=r"has no fit_loop\._load.*tested with 2"):
        fit(Checkpoint(tmp_path))


def test_a_run_of_the_second_release_goes_on(tmp_path):
    go_on_with("lightning", "lightning_2.py", tmp_path)
