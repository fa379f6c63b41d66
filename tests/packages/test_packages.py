"""Relight as others get it: installed by CMake, fetched by CMake, and installed by pip."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
# What is under test is the packaging, and the optimizer would double its time.
QUICKLY = ["CMAKE_CXX_FLAGS_RELEASE=-O0", "CMAKE_UNITY_BUILD=ON"]


def call(*words, cwd=None, fails=False):
    done = subprocess.run(
        words, cwd=cwd, env=ENVIRONMENT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert (done.returncode != 0) == fails, done.stdout[-5000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's files, committed to a repository of their own."""
    copy = tmp_path_factory.mktemp("repository")
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    call("git", "init", "--initial-branch=main", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All", cwd=copy)
    return copy


def build_and_run_the_consumer(folder, *definitions):
    """Returns the names of its programs."""
    project = shutil.copytree(ROOT / "tests/compatibility/api_1", folder / "consumer")
    options = [f"-D{definition}" for definition in (*QUICKLY, *definitions)]
    call("cmake", "-S", project, "-B", folder / "build", "-G", "Ninja", *options)
    call("cmake", "--build", folder / "build", "--parallel", "2")
    programs = sorted((folder / "build").glob("uses_*"))
    (folder / "work").mkdir()
    for program in programs:
        call(ROOT / "scripts/mpirun-local", "2", program, cwd=folder / "work")
    return [program.name for program in programs]


def test_the_cpack_archive_serves_wherever_it_is_unpacked(tmp_path):
    call("cpack", "--config", ROOT / "build/CPackConfig.cmake", "-B", tmp_path / "packed")
    (archive,) = (tmp_path / "packed").glob("*.tar.gz")
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path / "a new place", filter="data")
    (prefix,) = (tmp_path / "a new place").iterdir()
    package = next(prefix.glob("lib*/cmake/relight"))
    assert not [file for file in package.iterdir() if str(ROOT) in file.read_text()]
    has_cuda = (ROOT / "build/src/librelight_cuda.a").exists()
    programs = build_and_run_the_consumer(tmp_path, f"CMAKE_PREFIX_PATH={prefix}")
    assert programs == ["uses_core", *["uses_cuda"] * has_cuda, "uses_torch"]
    assert "whole" in call(prefix / "bin/relight", "verify", tmp_path / "work/run")

    (package / "relight-torch.cmake").unlink()
    project = tmp_path / "consumer/CMakeLists.txt"
    project.write_text(project.read_text().replace("OPTIONAL_COMPONENTS", "COMPONENTS"))
    assert "without the component torch" in call("cmake", tmp_path / "build", fails=True)


def test_fetch_content(tmp_path, repository):
    parts = ["RELIGHT_WITH_TORCH=OFF", "RELIGHT_WITH_CUDA=OFF"]
    assert build_and_run_the_consumer(tmp_path, f"RELIGHT_URL={repository.as_uri()}", *parts) == [
        "uses_core"
    ]


@pytest.mark.parametrize(("source", "hdf5"), [("sdist", "parallel"), ("git", "serial")])
def test_pip(tmp_path, repository, source, hdf5):
    wanted = f"git+{repository.as_uri()}"
    if source == "sdist":
        call(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", tmp_path, repository)
        (wanted,) = tmp_path.glob("relight-*.tar.gz")
    # It has nothing, not even PyTorch: pip brings what the build and the package need.
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    settings = [f"--config-settings=cmake.define.{definition}" for definition in QUICKLY]
    pip = [sys.executable, "-m", "pip", "--python", python, "install", *settings, wanted]
    if hdf5 == "serial":
        # The system's compiler and libraries, as on a machine that has no MPI.
        call(ROOT / "scripts/install-system-packages")
        hidden = ["-u", "CC", "-u", "CXX", "-u", "CMAKE_PREFIX_PATH", "PATH=/usr/bin:/bin"]
        pip = ["env", *hidden, *pip, "-Ccmake.define.CMAKE_DISABLE_FIND_PACKAGE_MPI=ON"]
    call(*pip, cwd=tmp_path)
    assert f" {hdf5} HDF5" in call(tmp_path / "venv/bin/relight", "--version")
    ranks = "2" if hdf5 == "parallel" else "1"
    state = "{'rank': relight.PerRank(relight.rank()), 'w': numpy.ones(3)}"
    code = f"import numpy, relight; relight.save('a.h5', {state})"
    call(ROOT / "scripts/mpirun-local", ranks, python, "-c", code, cwd=tmp_path)
    shown = call(tmp_path / "venv/bin/relight", "show", tmp_path / "a.h5")
    assert f"{ranks} ranks" in shown and "float64[3]" in shown
    (package,) = tmp_path.glob("venv/lib/*/site-packages/relight")
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    assert (tmp_path / "venv/bin/relight-requeue").exists()
