"""The scaling sweeps, at a size that says nothing about speed."""

import json
import subprocess
from pathlib import Path

import pytest

from cluster import Job, call


@pytest.mark.parametrize(("kind", "growth"), [("strong", 1), ("weak", 2)])
def test_a_sweep_leaves_a_result_for_each_size(kind, growth):
    options = ["--dir", "my scratch", "--results", "100% done", "--nodes", "1,2", "--scale", 0.0005]
    job_ids = call("scaling-sweep", kind, *options, "--", "--rounds", 1, "--io", "direct").split()
    assert [Job(job_id).outcome() for job_id in job_ids] == [("COMPLETED", 0)] * 2
    for nodes in (1, 2):
        assert Path(f"100% done/{kind}-{nodes}.csv").stat().st_size > 0
        assert Path(f"100% done/{kind}-{nodes}.log").stat().st_size > 0
    one, two = (json.loads(Path(f"100% done/{kind}-{nodes}.json").read_text()) for nodes in (1, 2))
    assert (one["ranks"], two["ranks"]) == (4, 8)
    assert two["scale"] == growth * one["scale"]


@pytest.mark.parametrize("mistake", [["--nodes", "1,,2"], ["--scale", "0"], ["--io", "direct"]])
def test_a_mistake_submits_nothing(mistake):
    command = ["scaling-sweep", "weak", "--dir", "scratch", *mistake]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert mistake[0] in done.stderr
    assert not call("squeue", "--noheader")
