"""Copies on hosts that have memory and a network of their own."""

import contextlib
import json
import signal

from cluster import ALL_HOSTS, ROOT, Job, call, step_of, wait_until
from local_campaign import ROW_BYTES, Campaign, covered_steps, cut_power, files_on, start_drain


def die_with_copies(run):
    with Job(run, 4, ALL_HOSTS, local=True, save_every=3, row_bytes=ROW_BYTES) as job:
        job.ask("resume")
        for step in range(1, 6):
            job.ask("step")
            wait_until(lambda step=step: is_on_every_host(run, step), f"the copy of step {step}")
        job.signal(signal.SIGKILL)
    assert sorted(covered_steps(run, ALL_HOSTS)) == [4, 5]


def is_on_every_host(run, step):
    with contextlib.suppress(FileNotFoundError):  # an older copy has just gone
        return all(step in covered_steps(run, hosts) for hosts in (ALL_HOSTS[::2], ALL_HOSTS[1::2]))
    return False


def drain(run, hosts):
    with start_drain(run, hosts) as process:
        return process.communicate()[0], process.returncode


def test_a_drain_needs_neither_the_program_nor_every_host(run):
    die_with_copies(run)
    told, status = drain(run, ALL_HOSTS[:2])
    assert status == 1 and "is lost" in told
    cut_power("host-c")
    told, status = drain(run, ALL_HOSTS)
    assert status == 0 and "Step 5 is now in" in told
    assert step_of(run / "recovery/step-0000000005.h5") == 5
    assert not any(map(files_on, ALL_HOSTS))
    shown = json.loads(call(ROOT / "build/bin/relight", "verify", "--json", run))
    assert "step-0000000005.h5" in json.dumps(shown)


def test_a_few_kills_of_the_campaign():
    assert Campaign(seed=1).go(kills=10)["local resumes"] > 0
