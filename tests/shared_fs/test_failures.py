"""Ranks, servers and links that fail, and two jobs in one run."""

import signal
import time

import pytest

from cluster import FILE_SYSTEM, HOSTS, Job, dead_server, leftovers, pulled_cable, steps_in


def start_and_pause_in_second_save(job):
    assert job.ask("resume") == {"step": 0}
    assert job.ask("step")["saved"] == 1
    assert job.ask("step_with_pause") == {"paused": True}


def test_a_job_on_another_host_takes_over_from_ranks_that_were_killed_in_a_save(run):
    with Job(run, 4) as job:
        start_and_pause_in_second_save(job)
        job.signal(signal.SIGKILL)
    assert len(leftovers(run)) == 2, "the claim and the file that was being written"
    with Job(run, 3, HOSTS[::-1], lock_seconds=100 if FILE_SYSTEM == "nfs" else 0) as job:
        assert job.ask("resume") == {"step": 1}
        job.ask("step")
        job.ask("finish")
    assert steps_in(run) == [1, 2] and leftovers(run) == []


@pytest.mark.parametrize("io", ["direct", "collective"])
def test_a_server_that_is_killed_amid_tensor_bytes_costs_at_most_that_save(run, io):
    with Job(run, io=io, row_bytes=9_000_001) as job:
        start_and_pause_in_second_save(job)
        with dead_server():
            job.send("go on")
            # The clients of the others wait for their server.
            if FILE_SYSTEM == "gluster":
                answer = job.answer(may_end=io == "collective")
                assert answer is None or "file server" in answer["error"], answer
        if FILE_SYSTEM != "gluster":
            answer = job.answer(may_end=io == "collective")
        if answer is None:
            # Open MPI may never return, from a lost lock or after one rank's write has failed.
            assert "has hung" in job.log() and steps_in(run) == [1]
            return
        assert steps_in(run) == ([1] if "error" in answer else [1, 2])
        assert job.ask("step")["saved"] == 3
        assert job.ask("finish") == {"status": 0}
    assert steps_in(run)[-1] == 3


def test_a_second_job_is_kept_out_before_and_after_the_server_has_lost_the_lock(run):
    with Job(run) as first, Job(run, hosts=HOSTS[::-1], lock_seconds=0) as second:
        first.ask("resume")
        first.ask("step")
        holder = f"locked by process {first.processes[0]} on host-a"
        assert holder in second.ask("resume")["error"]
        with dead_server():
            pass
        assert holder in second.ask("resume")["error"]
        assert first.ask("step")["saved"] == 2
        first.ask("finish")
        assert second.ask("resume") == {"step": 2}
        second.ask("finish")


def test_a_save_outlasts_a_link_that_is_down_for_a_while(run):
    with Job(run) as job:
        start_and_pause_in_second_save(job)
        with pulled_cable("host-b"):
            job.send("go on")
            time.sleep(2)
        assert job.answer()["saved"] == 2
        job.ask("finish")
    assert steps_in(run) == [1, 2]


def test_a_job_that_was_cut_off_in_a_save_finds_that_it_has_lost_the_run(run):
    """Its server still has its lock when the second job comes."""
    progress = run / "relight-progress.json"

    def contents():
        return {path.name: path.read_bytes() for path in run.glob("[!.]*") if path != progress}

    with Job(run, hosts=HOSTS[:1]) as first, Job(run, hosts=HOSTS[1:]) as second:
        start_and_pause_in_second_save(first)
        with pulled_cable("host-a"):
            assert second.ask("resume") == {"step": 1}
            assert [second.ask("step")["saved"] for _ in range(2)] == [2, 3]
            seconds = contents()
        assert "error" in first.ask("go on")
        for command in ("step", "finish"):
            assert "has lost" in first.ask(command)["error"]
        # Each job notes its progress once a second.
        for _ in range(30):
            assert '"step":2' not in progress.read_text()
            time.sleep(0.1)
        assert contents() == seconds and '"step":3' in progress.read_text()
        assert second.ask("step")["saved"] == 4
        second.ask("finish")
    assert steps_in(run) == [3, 4]
