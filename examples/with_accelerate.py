"""A loop with Accelerate: python with_accelerate.py DIRECTORY"""

import sys

import torch
from accelerate import Accelerator
from torch import nn

import relight

accelerator = Accelerator(gradient_accumulation_steps=2, cpu=not torch.cuda.is_available())
torch.manual_seed(1)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(80, 8)), 8, True)
model, optimizer, scheduler, loader = accelerator.prepare(model, optimizer, scheduler, loader)

run = relight.integrations.accelerate.track(relight.Run(sys.argv[1], save_every=500), accelerator)
run.resume()
for _ in range(run.epoch, 3):
    for (inputs,) in loader:
        with accelerator.accumulate(model):
            accelerator.backward((model(inputs) - inputs.sum(1, keepdim=True)).square().mean())
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        if run.end_step().stop:
            sys.exit(run.finish())
run.finish()
