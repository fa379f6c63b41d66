"""Local copies and the automatic interval, as the second release has them. Never change it."""

from pathlib import Path

import numpy as np

import relight

directory, weights = Path.cwd(), np.zeros(5)
local = relight.Local(every=relight.Interval(steps=1, seconds=60), directory=directory / "memory")
for step in (0, 2):
    run = relight.Run(directory / "run", save_every="auto", time_between_failures=3600, local=local)
    report = run.track(weights=weights).resume()
    assert (report.step, report.local, weights[0]) == (step, False, step)
    for _ in range(2):
        weights += 1
        run.end_step()
    assert run.finish() == 0
assert relight.Local() == relight.Local(every=1, directory="/dev/shm")
