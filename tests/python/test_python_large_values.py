"""Long bytes and long lists of numbers, which lie beside the JSON."""

import json
import math
import pickle
import random
import subprocess
import sys

import h5py
import numpy as np
import pytest

import relight
from jobs import BIN, ROOT

dice = random.Random(1)
LARGE = {
    "bytes": dice.randbytes(3_000_000) + bytes(5),
    "bytearray": bytearray(dice.randbytes(70_000)),
    "floats": [dice.random() for _ in range(100_000)] + [math.nan, -math.inf, -0.0],
    "integers": [*range(10_000), -(2**63), 2**63 - 1],
    "tuple": tuple(range(10_000)),
}
STAY_IN_JSON = {
    "short": bytes(1000),
    "mixed": [*range(10_000), 1.0],
    "flags": [True] * 10_000,
    "huge integers": [*range(10_000), 2**63],
    "$bulk": ["bytes", 0, 0],
}


def version_of(path):
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == path.read_bytes()[8]
        return file.attrs["format_version"]


def loaded(path, place=lambda data: data):
    data = {"floats": [1.0], "integers": list(range(20_000))}
    relight.load(path, {"data": place(data)})
    return data


@pytest.mark.parametrize("place", [lambda data: data, relight.PerRank])
def test_they_come_back_and_only_their_files_have_the_new_version(tmp_path, place):
    path, state = tmp_path / "a.h5", {"data": place(data := {})}
    for content, version in (STAY_IN_JSON, 1), (LARGE | STAY_IN_JSON, 2), (STAY_IN_JSON, 1):
        data.clear()
        data.update(content)
        relight.save(path, state)
        assert version_of(path) == version
        assert repr(loaded(path, place)) == repr(content)


def test_they_take_the_room_of_arrays_and_h5py_finds_them(tmp_path):
    relight.save(path := tmp_path / "a.h5", {"data": LARGE})
    assert path.stat().st_size < 1.3 * len(pickle.dumps(LARGE))
    with h5py.File(path) as file:
        places, bulk = json.loads(file["meta/values"][()])["data"], file["bulk"][:]
    for name, kind in ("bytes", "uint8"), ("floats", "float64"), ("integers", "int64"):
        _, offset, length = places[name]["$bulk"]
        expected = LARGE[name] if name == "bytes" else np.array(LARGE[name], kind).tobytes()
        assert bulk[offset : offset + length].tobytes() == expected


@pytest.mark.parametrize("place", [lambda data: data, relight.PerRank])
def test_damage_is_found_and_an_import_keeps_them(tmp_path, place):
    relight.save(path := tmp_path / "a.h5", {"data": place(LARGE)})
    subprocess.run(["h5repack", path, tmp_path / "repacked.h5"], check=True)
    subprocess.run([BIN / "relight", "import", "repacked.h5", "b.h5"], cwd=tmp_path, check=True)
    assert repr(loaded(tmp_path / "b.h5", place)) == repr(LARGE)
    content = bytearray(path.read_bytes())
    content[content.index(LARGE["bytes"][:50]) + 100_000] ^= 1
    (damaged := tmp_path / "damaged.h5").write_bytes(content)
    with pytest.raises(relight.DamagedError):
        loaded(damaged, place)


def test_the_second_releases_file():
    folder = ROOT / "tests/compatibility"
    path = folder / "format_2/large.h5"
    assert version_of(path) == 2
    subprocess.run([sys.executable, folder / "format_2.py", "check", path], check=True)


def test_a_string_past_the_limit_is_refused_by_name_before_a_background_save_begins(tmp_path):
    with pytest.raises(relight.UsageError, match=r"notes: it would take .* limit is"):
        relight.save_async(tmp_path / "a.h5", {"notes": ["x" * 2**28]})
    assert not list(tmp_path.iterdir())
