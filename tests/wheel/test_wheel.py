"""What is particular to the wheel. Run through scripts/with-wheel."""

import os
import re
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import h5py
import numpy as np
import pytest

import relight

ROOT = Path(__file__).resolve().parents[2]
MPIRUN = ROOT / "scripts/mpirun-local"
WHEEL = Path(os.environ["WHEEL"])


def call(*words):
    return subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, timeout=200
    )


def mpirun(ranks, code, *arguments, python=sys.executable):
    return call(MPIRUN, ranks, python, "-c", code, *arguments)


def test_it_is_small_needs_only_numpy_and_carries_the_notices():
    assert Path(relight.__file__).is_relative_to(sys.prefix)
    assert WHEEL.stat().st_size < 10_000_000
    tag = (
        "cp312-abi3" if sys.version_info >= (3, 12) else "cp3{0}-cp3{0}".format(sys.version_info[1])
    )
    assert f"-{tag}-manylinux_2_28_" in WHEEL.name
    assert [one for one in metadata.requires("relight") if "extra" not in one] == ["numpy>=2"]
    names = zipfile.ZipFile(WHEEL).namelist()
    notices = set(re.findall(r"dist-info/licenses/(\w+)/\w", " ".join(names)))
    assert {"hdf5", "zlib", "libdeflate", "libaec", "nanobind", "gcc"} <= notices
    shared = {
        name.split("/")[1].split("-")[0] for name in names if re.match(r"relight.libs/.", name)
    }
    assert shared <= {"libdeflate", "libsz", "libaec"}, "each needs its notice"


def test_it_exports_nothing_that_could_meet_h5py_or_torch():
    exported = call("nm", "--dynamic", "--defined-only", relight._core.__file__).stdout
    assert [line.split()[-1] for line in exported.splitlines()] == ["PyInit__core"]
    assert not re.search(r"hdf5|mpi|stdc\+\+", call("ldd", relight._core.__file__).stdout)


def test_with_only_numpy_it_runs_alone_and_says_what_a_launcher_needs(tmp_path):
    assert call(sys.executable, "-m", "venv", "--without-pip", tmp_path).returncode == 0
    python = tmp_path / "bin/python"
    assert call(sys.executable, "-m", "pip", "--python", python, "install", WHEEL).returncode == 0
    code = "import sys, numpy, relight; relight.save(sys.argv[1], {'a': numpy.arange(3)})"
    assert call(python, "-c", code, tmp_path / "a.h5").returncode == 0
    assert mpirun(1, code, tmp_path / "a.h5", python=python).returncode == 0
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["state/a"][...].tolist() == [0, 1, 2]
    assert "whole" in call(tmp_path / "bin/relight", "verify", tmp_path / "a.h5").stdout
    assert "built without MPI" in call(tmp_path / "bin/relight", "--version").stdout
    assert call(tmp_path / "bin/relight-requeue", "--help").returncode == 0

    refused = mpirun(2, code, tmp_path / "b.h5", python=python)
    assert refused.returncode != 0 and "pip install mpi4py" in refused.stderr
    assert not (tmp_path / "b.h5").exists()


def test_the_command_works_outside_an_environment(tmp_path, monkeypatch):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, WHEEL]
    assert call(*pip).returncode == 0
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    bare = [sys.executable, "-S", tmp_path / "bin/relight", "--version"]
    assert "built without MPI" in call(*bare).stdout


def test_under_mpirun_a_process_group_serves_in_the_place_of_mpi4py(tmp_path):
    code = """
import os, sys, torch.distributed as dist, relight
sys.modules["mpi4py"] = None
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
relight.save(sys.argv[1] + "/a.h5", {"rank": relight.PerRank(rank)})
dist.destroy_process_group()
"""
    done = call("env", "GLOO_SOCKET_IFNAME=lo", MPIRUN, 2, sys.executable, "-c", code, tmp_path)
    assert done.returncode == 0, done.stderr
    assert relight.open(tmp_path / "a.h5")["rank"] == [0, 1]


def test_collective_asks_for_a_source_build(tmp_path, monkeypatch):
    with pytest.raises(relight.UsageError, match="needs a source build"):
        relight.save(tmp_path / "a.h5", {"a": [1]}, io="collective")
    monkeypatch.setenv("RELIGHT_IO", "collective")
    assert relight.save(tmp_path / "a.h5", {"a": [1]}).io == "direct"


COLUMNS = """
import sys, mpi4py
mpi4py.rc.thread_level = sys.argv[2]
from mpi4py import MPI
import numpy as np, relight
world = MPI.COMM_WORLD
assert (MPI.Query_thread() == MPI.THREAD_MULTIPLE) == (sys.argv[2] == "multiple")
stray = world.Irecv(bytearray(8))
whole = np.arange(3000 * 900).reshape(3000, 900)

def part(comm):
    first, end = (900 * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    return whole[:, first:end].copy(), first

own, first = part(world)
state = {"a": relight.Shard(own, whole.shape, [0, first]), "same": whole[:1000].copy()}
for io in ("gather", "direct"):
    assert relight.save_async(sys.argv[1], state, io=io).wait().io == io

fewer = world.Split(world.rank // 2)
expected, first = part(fewer)
own, same = np.zeros_like(expected), np.zeros_like(whole[:1000])
state = {"a": relight.Shard(own, whole.shape, [0, first]), "same": same}
relight.load(sys.argv[1], state, comm=fewer, world="lenient")
fewer.Free()
assert (own == expected).all() and (same == whole[:1000]).all()
assert not stray.Test(), "the program has got a message of Relight's"
stray.Cancel(), stray.Wait()
"""


@pytest.mark.parametrize("threads", ["multiple", "funneled"])
def test_background_saves_and_the_programs_own_communicators(tmp_path, threads):
    done = mpirun(3, COLUMNS, tmp_path / "a.h5", threads)
    assert done.returncode == 0, done.stderr
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["state/a"][...].ravel(), np.arange(3000 * 900))


def test_ranks_in_different_calls_get_an_error(tmp_path):
    code = """
import sys, relight
run = relight.Run(sys.argv[1], save_every=2).track(a=[1])
run.resume()
for _ in range(6 - relight.rank()):
    run.end_step()
run.finish()
"""
    done = mpirun(2, code, tmp_path)
    assert done.returncode != 0 and "rank 1 called finish at step 5" in done.stderr


def test_streams_give_the_same_bits_on_any_ranks(tmp_path):
    train = [ROOT / "examples/train.py", "--data", ROOT / "examples/gpt.hpp", "--streams", 4]
    train += ["--global-batch", 8, "--steps", 4, "--async", "--save-every", 1, "model.layers=1"]
    for ranks in (1, 3):
        done = call(MPIRUN, ranks, sys.executable, *train, "--dir", tmp_path / str(ranks))
        assert done.returncode == 0, done.stderr
    assert (
        call("relight", "diff", tmp_path / "1", tmp_path / "3", "--only", "model").returncode == 0
    )
