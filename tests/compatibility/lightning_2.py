"""A Lightning program, whose run the second release has begun. Never change it.

`lightning_2.py write DIR` made run_2/lightning, and `check DIR` must pass for ever, on a copy.
"""

import sys

import lightning
import torch

from relight.integrations.lightning import Checkpoint


class Module(lightning.LightningModule):
    """All that it computes is exact in floating point, so the same on any machine."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        self.log("seen", batch.sum(), on_step=False, on_epoch=True)
        return (self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1, momentum=0.5)


def train(directory, **options):
    checkpoint = Checkpoint(directory, resume_options={"world": "lenient"}, **options)
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(
        accelerator="cpu", callbacks=[checkpoint], enable_checkpointing=False, max_epochs=1, **quiet
    )
    trainer.fit(module := Module(), torch.utils.data.DataLoader(torch.arange(8.0), 2))
    return checkpoint.resume_report, module.weight.item(), trainer.callback_metrics["seen"].item()


command, directory = sys.argv[1:]
if command == "write":
    train(directory, stop_at_step=2)
else:
    report, *result = train(directory)
    assert (report.step, report.load.missing, report.load.unused) == (2, [], [])
    assert result == [-37.125, 7], result
