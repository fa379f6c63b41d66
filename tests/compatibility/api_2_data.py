"""Uses the second release's loaders and fine-tuning. It must keep running as it is."""

import torch

import relight

model = torch.nn.Sequential(torch.nn.Linear(2, 2).requires_grad_(False), torch.nn.Linear(2, 1))
state = {
    "model": relight.Trainable(model),
    "own": relight.resumable(torch.utils.data.DataLoader(range(9), 2, shuffle=True)),
    "lanes": relight.DataLoader(
        lambda lane, lanes: range(lane, 40, lanes), lanes=4, global_batch=4
    ),
    "mixed": relight.DataLoader([range(5), range(9)], weights=[1, 3], global_batch=4),
    "whole": relight.Sampler(9, global_batch=2, drop_last=True),
}
loaders = list(state.values())[1:]
run = relight.Run("run").track(state)
run.resume()
run.step = 10
for loader in loaders:
    next(loader)
assert run.end_step(save=True).saved.file.step == 11
assert run.finish() == 0

expected = [repr(next(loader)) for loader in loaders]
report = relight.load("run", state, exclude=["model.1.bias"], dtypes="lenient")
assert (report.excluded, report.converted) == (["model/1.bias"], [])
assert [repr(next(loader)) for loader in loaders] == expected
relight.export("run", "model.safetensors", only=["model"], dtype="bfloat16", overwrite=True)
