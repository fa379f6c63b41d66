"""Follows each tutorial from its first line to its last, but for the submission to Slurm."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from jobs import BIN, ROOT
from pages import apply_diff, code_blocks

FILES = {"python": "train.py", "cpp": "train.cpp", "cmake": "CMakeLists.txt"}


def follow(page, environment):
    """Returns all that the commands have printed."""
    printed = ""
    for language, code in code_blocks(ROOT / "docs" / page):
        if language in FILES:
            Path(FILES[language]).write_text(code)
        elif language == "diff":
            apply_diff(Path("train.py"), code)
        elif language == "bash":
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)
        else:
            script = code.replace("mpirun -n", shlex.quote(str(ROOT / "scripts/mpirun-local")))
            done = subprocess.run(
                [ROOT / "scripts/loopback-only", "bash", "-ec", f"exec 2>&1\n{script}"],
                env=environment,
                stdout=subprocess.PIPE,
                text=True,
                timeout=400,
            )
            assert done.returncode == 0, code + done.stdout
            printed += done.stdout
    return printed


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "RELIGHT_LOG": "info"}


def test_python(environment):
    printed = follow("tutorial.md", environment)
    assert len(re.findall(r"resumed step \d+ from .*, exactly", printed)) == 2, printed
    assert "relight: warning" not in printed


def test_cpp(environment, tmp_path):
    subprocess.run(["cmake", "--install", BIN.parent, "--prefix", tmp_path / "relight"], check=True)
    prefixes = f"{tmp_path / 'relight'}:{environment.get('CMAKE_PREFIX_PATH', '')}"
    printed = follow("tutorial-cpp.md", environment | {"CMAKE_PREFIX_PATH": prefixes})
    assert re.search(r"resumed step \d+ from .*, exactly", printed), printed
    assert "relight: warning" not in printed
