"""Starts the built programs under the launcher."""

import json
import os
import subprocess
from pathlib import Path

from pages import code_blocks

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("RELIGHT_BIN", ROOT / "build/bin"))
MODES = ["direct", "gather", "collective"]


def launch(ranks, program, *arguments, prefix=(), env=None):
    command = [*prefix, ROOT / "scripts/mpirun-local", ranks, BIN / program, *arguments]
    env = {**os.environ, **(env or {})}
    return subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=120, env=env
    )


def probe_job(program, command, arguments, ranks=1, **options):
    return launch(ranks, program, command, json.dumps(arguments, default=str), **options)


def lines_of(job):
    """What each rank of a probe printed."""
    assert job.returncode == 0, job.stderr
    return [json.loads(line) for line in job.stdout.splitlines() if line.startswith("{")]


def probe(program, command, arguments, ranks=1, **options):
    """Each rank's result."""
    lines = lines_of(probe_job(program, command, arguments, ranks, **options))
    assert len(lines) == ranks and all("result" in line for line in lines), lines
    return [line["result"] for line in lines]


def python_block(page, containing):
    """The Python example on a page of docs/ that contains some text."""
    blocks = code_blocks(ROOT / "docs" / page)
    (block,) = [code for language, code in blocks if language == "python" and containing in code]
    return block
