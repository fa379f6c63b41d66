"""Runs a program of tests/compatibility in this process, which has its framework imported."""

import runpy
import shutil
import sys

import pytest

from jobs import ROOT

FOLDER = ROOT / "tests/compatibility"


def run_program(name, directory, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(FOLDER / name), run_name="__main__")


def go_on_with(run, program, directory):
    """Has the program check a copy of one of the second release's runs."""
    shutil.copytree(FOLDER / "run_2" / run, directory / "run")
    run_program(program, directory, "check", "run")
