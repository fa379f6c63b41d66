"""Uses the second release's ways to take a state over. It must keep running as it is."""

import torch

import relight

model = torch.nn.Linear(2, 1)
for name, step in (("first", 0), ("second", 9)):
    run = relight.Run(name).track(model=model)
    if step:
        report = relight.integrations.dcp.resume(run, "dcp", step=step, world="lenient")
    else:
        report = run.resume()
        relight.integrations.dcp.save(run, "dcp", under="app")
    assert report.step == run.step == step and run.finish() == 0

wide = torch.nn.Linear(2, 1, dtype=torch.float64)
run = relight.Run("second").track(model=wide)
report = run.resume(exclude=["model.bias"], dtypes="lenient").load
assert (report.excluded, report.converted) == (["model/bias"], ["model/weight"])
assert torch.equal(wide.weight, model.weight.double())
run.close()

relight.save("rate.h5", {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 1.0)})
for settings, rate in (("saved", 1), ("new", 2)):
    optimizer = torch.optim.SGD(model.parameters(), 2.0)
    report = relight.load("rate.h5", {"model": model, "optimizer": optimizer}, settings=settings)
    assert optimizer.param_groups[0]["lr"] == rate
    assert len(report.overwritten_settings) == (settings == "saved")

sampler = relight.Sampler([5, 9], weights=[0, 1], global_batch=4)
assert min(next(sampler)) >= 5
assert len(relight.DataLoader(range(5), global_batch=2, drop_last=True)) == 2
loader = relight.resumable([1, 2], comm="self")
assert [(epoch, one) for epoch in loader.epochs(1) for one in loader] == [(0, 1), (0, 2)]
assert loader.epoch == 1
with relight.open("rate.h5") as file:
    assert len(file) >= 2 and "model" in file and len(file["model/weight"]) == 1

assert relight.Trainable(model).module is model
notes = relight.export(checkpoint="rate.h5", destination="folder", only="model", dtype="bf16")
assert any("config.json" in note for note in notes)
loader = relight.DataLoader(range(4), global_batch=4, num_workers=1, persistent_workers=True)
assert sorted(next(loader).tolist()) == [0, 1, 2, 3]
lanes = relight.DataLoader(
    lambda lane, count: range(lane, 10, count), lanes=2, global_batch=4, drop_last=True
)
assert [len(batch) for _ in lanes.epochs(1) for batch in lanes] == [4, 4]
assert (lanes.epoch, lanes.samples_seen) == (1, 8)
