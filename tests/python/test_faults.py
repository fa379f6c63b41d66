"""Faults that take whole jobs: kills, hangs and a full file system."""

import shutil
import subprocess

import pytest

from jobs import MODES, lines_of, probe, probe_job

MPI_IO = {"ompio": {"OMPI_MCA_io": "ompio"}, "romio": {"OMPI_MCA_io": "^ompio"}}


def save(path, io, version, fault="kill", rank=0, nth=-1, ranks=2, env=None):
    arguments = {"path": path, "io": io, "version": version}
    arguments |= {"fault": fault, "rank": rank, "nth": nth}
    return probe_job("fault_probe", "save_version", arguments, ranks, env=env)


def hit_each_call(tmp_path, io, fault, rank, ranks=2, env=None):
    """Saves version 2 over version 1 with the fault at each call in turn."""
    first = tmp_path / "first.h5"
    calls = lines_of(save(first, io, 1, fault, rank, -1, ranks, env))[rank]["result"]
    paths = [shutil.copy(first, tmp_path / f"{nth}.h5") for nth in range(calls)]
    jobs = [save(path, io, 2, fault, rank, nth, ranks, env) for nth, path in enumerate(paths)]
    versions = probe("fault_probe", "load_versions", paths, ranks)
    assert versions[0] == versions[1]
    return jobs, versions[0]


@pytest.mark.parametrize("io", MODES)
def test_sigkill_of_rank_0_at_any_call_leaves_the_old_or_the_new_whole(tmp_path, io):
    jobs, versions = hit_each_call(tmp_path, io, "kill", 0)
    assert all(job.returncode != 0 for job in jobs)
    assert set(versions) == {1, 2} and versions == sorted(versions)


@pytest.mark.parametrize("io", ["direct", "collective"])
def test_sigkill_of_another_rank_never_commits(tmp_path, io):
    jobs, versions = hit_each_call(tmp_path, io, "kill", 1)
    assert all(job.returncode != 0 for job in jobs)
    assert set(versions) == {1}


@pytest.mark.parametrize("implementation", MPI_IO)
@pytest.mark.parametrize("rank", [0, 1])
def test_a_failed_write_under_mpi_io_never_commits_wrong_bytes(tmp_path, implementation, rank):
    # On three ranks, since OMPIO has no aggregators on two.
    jobs, versions = hit_each_call(tmp_path, "collective", "fail", rank, 3, MPI_IO[implementation])
    for job, version in zip(jobs, versions, strict=True):
        if job.returncode != 0:
            assert "has hung" in job.stderr and version == 1
            continue
        errors = {line.get("error") for line in lines_of(job)}
        assert len(errors) == 1
        # MPI-IO also writes scratch files of its own, and does without them.
        assert version == (2 if errors == {None} else 1)


def test_a_hang_in_mpi_io_aborts_the_job_with_a_message(tmp_path):
    path = tmp_path / "state.h5"
    lines_of(save(path, "collective", 1))
    # Rank 0's first write is the layout. Those after it are MPI-IO's.
    job = save(path, "collective", 2, "hang", rank=0, nth=1)
    assert job.returncode != 0
    assert "has hung for 3000 ms" in job.stderr
    assert probe("fault_probe", "load_versions", [path], ranks=2) == [[1], [1]]


@pytest.mark.parametrize("io", MODES)
def test_a_file_system_that_really_fills(tmp_path, io):
    mount = 'mount -t tmpfs -o size=3m small "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not mount a private tmpfs")
    arguments = {"directory": tmp_path, "io": io}
    stories = probe("fault_probe", "fill_the_disk", arguments, ranks=2, prefix=prefix)
    assert stories[0] == stories[1]
    error, while_full, afterwards = stories[0]
    assert "No space left on device" in error and "state.h5" in error
    assert (while_full, afterwards) == ([1], [3])
