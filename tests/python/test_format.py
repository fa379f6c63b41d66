"""The file, as programs that know nothing of Relight see it."""

import json
import shutil
import struct
import subprocess
import zlib

import h5py
import numpy as np
import pytest

from checkpoints import rank_document, training_state
from jobs import MODES, lines_of, probe, probe_job, python_block

MATRIX = np.arange(600 * 500, dtype=np.float32).reshape(600, 500)


def save_sample(path, io, alignment=4096):
    probe("state_probe", "save_sample", {"path": path, "io": io, "alignment": alignment}, ranks=3)
    return path


def load_error(path):
    return lines_of(probe_job("state_probe", "load_sample", {"path": path}, 3))[0].get("error")


@pytest.fixture(scope="module", params=MODES)
def sample(request, tmp_path_factory):
    return save_sample(tmp_path_factory.mktemp(request.param) / "last.h5", request.param)


def test_h5py_reads_the_tensors_and_values(sample):
    with h5py.File(sample) as file:
        assert dict(file.attrs) == {"format_version": 1, "world_size": 3}
        assert file["meta/step"][()] == 500
        model = file["state/model"]
        np.testing.assert_array_equal(model["columns"], MATRIX, strict=True)
        np.testing.assert_array_equal(model["head"], MATRIX, strict=True)
        assert model["head"] == model["embedding"] != model["columns"]
        assert model["a%2fb"][()] == 3
        assert model["empty"].shape == (0, 3)
        assert list(model["statistics"]) == [0, 0.5]
        assert json.loads(file["meta/values"][()])["model/notes"] == {
            "rate": 0.1,
            "best": {"$float": "inf"},
            "name": "é",
            "raw": {"$bytes": "00ff"},
        }
        assert json.loads(file["meta/entries"][()])["differing"] == ["model/statistics"]
        assert set(file["ranks"]) == {"rows", "documents", "tensors"}


def test_the_index_has_zlibs_crc_and_hdf5s_offsets(sample):
    raw = sample.read_bytes()
    with h5py.File(sample) as file:
        assert len(file["index"]) == 6
        for row in file["index"]:
            dataset = file["state"][row["name"]]
            stored = raw[row["offset"] : row["offset"] + row["nbytes"]]
            assert stored == dataset[...].tobytes()
            assert row["crc32"] == zlib.crc32(stored)
            assert (row["type"].decode(), *row["shape"][: row["ndim"]]) == (
                dataset.dtype.name,
                *dataset.shape,
            )
            assert not stored or row["offset"] == dataset.id.get_offset()


def test_each_ranks_row_has_its_own_offset_length_and_crc(sample):
    with h5py.File(sample) as file:
        for rank, row in enumerate(file["ranks/rows"]):
            start = row["tensors_offset"]
            own = file["ranks/tensors"][start : start + row["tensors_length"]].tobytes()
            assert zlib.crc32(own) == row["tensors_crc32"]
            assert {
                t["name"]: list(np.frombuffer(own, t["type"], t["shape"][0], t["offset"]))
                for t in rank_document(sample, rank)["tensors"]
            } == {"model/own": [7] * (rank + 1), "model/statistics": [rank, 0.5]}


def test_hdf5_reads_nothing_that_is_not_under_a_checksum(sample, tmp_path):
    raw = sample.read_bytes()
    magic, version, length, *extent_list = struct.unpack_from("<8sIQQQI", raw)
    assert (magic, version, length) == (b"RELIGHT\n", 1, len(raw))
    with h5py.File(sample) as file:
        listed = json.loads(file["meta/extents"][()])
        extents = [(0, 4092, int.from_bytes(raw[4092:4096], "little")), extent_list]
        extents += [*listed["hdf5"], *listed["sections"].values()]
        extents += [(row["offset"], row["nbytes"], row["crc32"]) for row in file["index"]]
        for row in file["ranks/rows"][...].tolist():
            extents.append((listed["rank_documents_offset"] + row[0], *row[1:3]))
            extents.append((listed["rank_tensors_offset"] + row[3], *row[4:6]))

    without_padding = bytearray(b"\xa5" * len(raw))
    without_padding[:4096] = raw[:4096]
    for offset, size, crc in extents:
        assert zlib.crc32(raw[offset : offset + size]) == crc
        without_padding[offset : offset + size] = raw[offset : offset + size]
    copy = tmp_path / "copy.h5"
    copy.write_bytes(without_padding)
    assert training_state(copy) == training_state(sample)
    assert load_error(copy) is None


def test_h5dump_reads_it(sample):
    dump = subprocess.run(["h5dump", sample], capture_output=True, check=True)
    assert b'DATASET "columns"' in dump.stdout and not dump.stderr


def test_the_example_in_the_docs(sample, monkeypatch, capsys):
    monkeypatch.chdir(sample.parent)
    exec(python_block("format.md", "zlib.crc32"), {})
    assert "model/columns float32 (600, 500)" in capsys.readouterr().out


def test_large_tensors_are_aligned(tmp_path):
    with h5py.File(save_sample(tmp_path / "aligned.h5", "direct", 1 << 20)) as file:
        assert file.userblock_size == 1 << 20
        assert file["state/model/columns"].id.get_offset() % (1 << 20) == 0
        assert file["state/model/head"].id.get_offset() % (1 << 20) == 0


def test_edits_and_newer_versions_are_told_apart(tmp_path):
    original = save_sample(tmp_path / "original.h5", "direct")
    edited = shutil.copy(original, tmp_path / "edited.h5")
    with h5py.File(edited, "r+") as file:
        file["state/model/columns"][3, 4] = -1
    assert "is modified or damaged" in load_error(edited)

    subprocess.run(["h5repack", original, tmp_path / "repacked.h5"], check=True)
    assert "is modified or damaged" in load_error(tmp_path / "repacked.h5")

    newer = bytearray(original.read_bytes())
    newer[8] = 3
    newer[4092:4096] = zlib.crc32(newer[:4092]).to_bytes(4, "little")
    original.write_bytes(newer)
    assert "format version 3" in load_error(original)
    assert "damaged" not in load_error(original)
