"""The comparison with other libraries, at sizes that say nothing about speed."""

import importlib
import json
import subprocess
import sys

import pytest

from jobs import ROOT

needs_peers = pytest.mark.skipif(
    not (ROOT / "build/peers/adios2/installed").exists(), reason="needs scripts/install-peers"
)
ODD_TENSORS = [
    {"name": "columns", "shape": [7, 5], "dtype": "bfloat16", "split": 1},
    {"name": "scalar", "shape": [], "dtype": "int64", "split": None},
    {"name": "replicated", "shape": [9], "dtype": "bool", "split": None},
    {"name": "one row", "shape": [1, 4], "dtype": "float32", "split": 0},
]
# It puts off the whole of its background save, the copy too.
CHEAT = """
import types
import contenders, peers
contenders.FilePerRank.start_save = lambda self: types.SimpleNamespace(wait=self.save)
peers.main()
"""


@pytest.fixture
def ratios(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("ratios")


@pytest.mark.parametrize(
    ("ours", "theirs", "word"),
    [
        ([1, 2], [3, 4], "ahead"),
        ([3, 4], [1, 2], "behind"),
        ([1, 1, 3], [3, 9, 9], "within the spread"),
        ([2, 9, 9], [1, 1, 2], "within the spread"),
        ([1], [9], "no spread yet"),
    ],
)
def test_only_ranges_that_do_not_overlap_differ(ratios, ours, theirs, word):
    assert ratios.verdict(ours, theirs) == word


def test_a_peer_counts_with_its_best_median(ratios, capsys):
    ratios.print_ratios(
        {
            ("gpt2", "save", "relight auto"): [1, 2, 3],
            ("gpt2", "save", "dcp-native"): [4, 5, 6],
            ("gpt2", "save", "dcp-safetensors"): [1, 8, 8],
        }
    )
    assert capsys.readouterr().out.splitlines()[2:] == [
        "| gpt2 | save | dcp-native | 0.4 | 0.167 | 0.75 | ahead |",
        "",
    ]


def compare(directory, *flags):
    """Who was timed in which state and case, and the tables."""
    command = [sys.executable, ROOT / "benchmarks/compare.py", "--dir", directory, *flags]
    command += ["--rounds", "1", "--scale", "0.002", "--json", directory / "out"]
    job = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert job.returncode == 0, job.stderr
    return {tuple(row[:3]) for row in json.loads((directory / "out").read_text())}, job.stdout


def on_odd_tensors(directory, peers, *program):
    (directory / "tensors").write_text(json.dumps(ODD_TENSORS))
    command = [ROOT / "scripts/mpirun-local", "2", *program, "--peers", ",".join(peers)]
    command += ["--tensors", directory / "tensors", "--dir", directory, "--json", directory / "out"]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_a_stall_counts_only_if_the_tensors_may_change(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "benchmarks"))
    job = on_odd_tensors(tmp_path, ["torch.save"], sys.executable, "-c", CHEAT)
    assert job.returncode != 0
    assert "torch.save loaded other data than it saved." in job.stderr


@needs_peers
@pytest.mark.parametrize(
    "peers", [["adios2"], ["torch_checkpointing-torch", "torch_checkpointing-safetensors"]]
)
def test_installed_peers_take_odd_tensors(tmp_path, monkeypatch, peers):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/peers/site"))
    python = importlib.import_module("compare").python_for(peers)
    job = on_odd_tensors(tmp_path, peers, *python, ROOT / "benchmarks/peers.py")
    assert job.returncode == 0, job.stderr
    rows = json.loads((tmp_path / "out").read_text())["results"]
    assert [row["contender"] for row in rows if row["case"] == "stall"] == peers


def test_relight_against_itself(tmp_path):
    _, tables = compare(tmp_path, "--suite", "itself")
    for name in ("columns over", "first over", "python over", "python-dtensor over", "3 ranks"):
        assert name in tables


@needs_peers
def test_every_peer_loads_what_it_saved(tmp_path):
    timed, tables = compare(tmp_path, "--suite", "gpt2", "small")
    assert ("gpt2", "overlapped_stall", "torch_checkpointing-torch") in timed
    for state in ("gpt2", "small"):
        for peer in ("raw", "dcp", "safetensors", "adios2", "torch_checkpointing"):
            assert f"| {state} | cold_load | {peer}" in tables.split("Relight's time over")[1]
