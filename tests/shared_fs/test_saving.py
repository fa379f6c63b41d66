"""Saves and loads from two hosts."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

from cluster import FILE_SYSTEM, HOSTS, Job, leftovers, on, steps_in

MODES = [(io, False) for io in ("auto", "direct", "gather", "collective")] + [("auto", True)]


@pytest.mark.parametrize(("io", "background"), MODES)
def test_a_run_goes_on_with_other_ranks_and_another_first_host(run, io, background):
    """No shard ends on a page, so the two hosts have neighboring bytes in every tensor."""
    for step, ranks, hosts in [(0, 4, HOSTS), (2, 3, HOSTS[::-1])]:
        with Job(run, ranks, hosts, io=io, background=background) as job:
            assert job.ask("resume") == {"step": step}
            job.ask("step")
            assert job.ask("step")["io"] == io.replace("auto", "direct")
            assert job.ask("finish") == {"status": 0}
            written = job.ask("written")["bytes"]
            # A second collective load of one path used to meet the lock file of the first.
            assert [job.ask("resume") for _ in range(2)] == [{"step": step + 2}] * 2
            job.ask("finish")
            warnings = [line for line in job.log().splitlines() if "relight: warning" in line]
            assert all("world size was" in line or "reserve space" in line for line in warnings)
        if io in ("auto", "direct") and FILE_SYSTEM != "moosefs":  # whose chunks are larger
            assert min(written) > sum(written) / ranks / 3
        if io == "collective" and FILE_SYSTEM == "moosefs":
            assert not any(written[1:])
        assert steps_in(run) == [step + 1, step + 2]
        assert leftovers(run) == []
        assert list(run.glob("*lock*")) == [run / "lock"]


def test_a_host_that_has_cached_an_earlier_state_resumes_the_latest(run):
    """The second host has looked for the files before they were there, and read older ones."""
    with Job(run, hosts=HOSTS[:1]) as writer, Job(run, hosts=HOSTS[::-1]) as successor:
        writer.ask("resume")
        writer.ask("step")
        on("host-b", "sh", "-c", 'cat "$0"/* >/dev/null; ! ls "$0/step-0000000002.h5"', run)
        writer.ask("step")
        writer.ask("finish")
        assert successor.ask("resume") == {"step": 2}
        assert successor.ask("step")["io"] == "direct"
        successor.ask("finish")
    assert steps_in(run) == [2, 3]


UNDER_TORCHRUN = """
import json, sys, torch, torch.distributed as dist, relight
dist.init_process_group("gloo")
rank, each = dist.get_rank(), 3_000_001
written = lambda: int(open("/proc/self/io").read().split("wchar: ")[1].split()[0])
own = torch.arange(each * rank, each * (rank + 1), dtype=torch.int32)
state = {"rows": relight.Shard(own, [2 * each], [each * rank])}
before = written()
report = relight.save_async(sys.argv[1], state).wait()
print(json.dumps({"io": report.io, "written": written() - before}))
dist.destroy_process_group()
"""


@pytest.mark.skipif(FILE_SYSTEM != "gluster", reason="PyTorch is too slow under emulation")
def test_both_hosts_write_under_torchrun(run, tmp_path):
    (tmp_path / "job.py").write_text(UNDER_TORCHRUN)
    path = run.parent / "state.h5"
    torchrun = f"{sys.executable} -m torch.distributed.run --nnodes 2 --master-addr host-a"
    agents = [
        subprocess.Popen(
            ["on", host, f"{torchrun} --node-rank {number} {tmp_path}/job.py {path}"],
            stdout=subprocess.PIPE,
        )
        for number, host in enumerate(HOSTS)
    ]
    for agent in agents:
        said = json.loads(agent.communicate(timeout=200)[0])
        assert said["io"] == "direct" and said["written"] > 11_000_000
    with h5py.File(path, locking=False) as file:
        assert np.array_equal(file["state/rows"], np.arange(6_000_002))
