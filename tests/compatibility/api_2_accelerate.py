"""Uses the second release's integration of Accelerate. It must keep running as it is."""

import torch
from accelerate import Accelerator

import relight

for step, batch in enumerate(([0, 1], [2, 3])):
    accelerator, model = Accelerator(cpu=True), torch.nn.Linear(1, 1)
    _, loader = accelerator.prepare(model, torch.utils.data.DataLoader(range(6), 2))
    run = relight.integrations.accelerate.track(relight.Run("run"), accelerator)
    assert run.resume().step == step
    batches = iter(loader)
    assert next(batches).tolist() == batch
    run.end_step()
    assert run.finish() == 0
