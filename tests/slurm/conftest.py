import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

from cluster import BIN, FOREVER, ROOT, SLURM, Job, call, sbatch, wait_until


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also wait for Slurm's real time-outs")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes a minute or more, and needs --slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


@pytest.fixture(scope="session", autouse=True)
def private_cluster():
    """The tests cancel every job and take nodes down, which no other cluster should suffer."""
    if os.environ.get("SLURM_CONF") != f"{os.environ.get('CLUSTER')}/slurm.conf":
        pytest.exit("run these tests with scripts/test-slurm", returncode=2)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Gives a test its own directory, leaves the cluster empty, and shows the jobs' logs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{BIN}:{SLURM}:{os.environ['PATH']}")
    yield
    call("scancel", "--me")
    wait_until(lambda: not call("squeue", "--noheader"), "an empty queue")
    for log in sorted([*tmp_path.glob("slurm-*.out"), *tmp_path.glob("*/*.log")]):
        print(f"--- {log.name}\n{log.read_text(errors='replace')}")


@pytest.fixture
def train(tmp_path):
    """Submits relight-train with one of the shipped templates."""
    shutil.copy(ROOT / "examples/train.cpp", "my text.txt")
    numbers = itertools.count(1)

    def submit(template, *flags, options=(), steps=FOREVER, save_every=0, warning=True):
        run = tmp_path / f'Zoë\'s "run": $HOME * {next(numbers)}'
        script = SLURM / f"{template}.sbatch"
        if not warning:
            text = script.read_text().replace("#SBATCH --signal", "#")
            script = Path("unwarned.sbatch")
            script.write_text(text)
        usual = ["--data", "my text.txt", "--global-batch", 8, "--keep-last", 2]
        length = ["--steps", steps, "--save-every", save_every]
        return Job(sbatch(*options, script, run, *usual, *length, *flags), run)

    return submit


@pytest.fixture
def cut_power():
    """A node stays off until the test is over."""
    switches = []

    def cut(name):
        node = Path(os.environ["CLUSTER"], name)
        switches.append(node / "off")
        switches[-1].touch()
        os.kill(int((node / "pid").read_text()), signal.SIGKILL)

    yield cut
    for switch in switches:
        switch.unlink()
    call("scancel", "--me")
    wait_until(lambda: call("sinfo", "-h", "-p", "main", "-o", "%t") == "idle", "the nodes")


@pytest.fixture
def before_training():
    """Makes each rank run some shell code and then become relight-train."""

    def install(code):
        script = Path("bin/relight-train")
        script.parent.mkdir()
        script.write_text(f'#!/bin/sh\n{code}\nexec "{BIN}/relight-train" "$@"\n')
        script.chmod(0o755)

    return install
