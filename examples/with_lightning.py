"""Lightning with one more callback: python with_lightning.py DIRECTORY [PROCESSES] [EPOCHS]"""

import sys
from typing import Any

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import relight


class Regression(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


def points(count: int) -> TensorDataset:
    inputs = torch.randn(count, 8)
    return TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())


directory, processes, epochs = [*sys.argv[1:], *["runs/lightning", "1", "5"][len(sys.argv) - 1 :]]
L.seed_everything(1)
checkpoint = relight.integrations.lightning.Checkpoint(
    directory, save_every=500, keep=relight.Keep(last=2, metric="val_loss")
)
trainer = L.Trainer(
    callbacks=[checkpoint],
    enable_checkpointing=False,
    logger=False,
    devices=int(processes),
    max_epochs=int(epochs),
    accumulate_grad_batches=2,
)
trainer.fit(Regression(), DataLoader(points(128), 16, shuffle=True), DataLoader(points(32), 16))
