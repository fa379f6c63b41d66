"""Checks a run's files without Relight: by h5py, zlib and the numbers of subject.hpp."""

import json
import zlib

import h5py
import numpy as np


def step_of(path):
    """Fails unless the file is whole."""
    with h5py.File(path, locking=False) as file:
        step, ranks = int(file["meta/step"][()]), file.attrs["world_size"]
        assert json.loads(file["meta/values"][()])["step"] == step, path
        for row in file["index"]:
            numbers = file["state"][row["name"]][...]
            assert (numbers.ravel() == step + np.arange(numbers.size)).all(), (path, row["name"])
            assert zlib.crc32(numbers) == row["crc32"], (path, row["name"])
        assert len(file["index"]) == 3 and file["state/rows"].size == 70_000 * ranks, path
        for rank, row in enumerate(file["ranks/rows"]):
            own = file["ranks/tensors"][row["tensors_offset"] :][: row["tensors_length"]]
            assert (own.view("i4") == step - rank + np.arange(500)).all(), (path, rank)
            document = file["ranks/documents"][row["document_offset"] :][: row["document_length"]]
            assert zlib.crc32(document) == row["document_crc32"], (path, rank)
    return step


def check_run(directory, committed, has_links):
    """The last reported commit, or a later one, is whole, and so is whatever has a name."""
    steps = [step_of(path) for path in sorted(directory.glob("step-*.h5"))[-4:]]
    assert max(steps, default=0) >= committed, f"step {committed} is lost in {directory}"
    for link in (directory / "last.h5", directory / "best.h5"):
        if has_links or link.is_symlink() or link.exists():
            step_of(link)
