"""The export and import commands, against safetensors, h5py and PyTorch."""

import json
import os
import random
import resource
import struct
import subprocess
import sys

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

import relight
from jobs import BIN, launch


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, status=0, **options):
    done = subprocess.run(
        [BIN / "relight", *arguments, "--json"], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    assert not [name for name in os.listdir() if name.endswith(".tmp")]
    return json.loads(done.stdout)


def refusal(source, status=3):
    error = command("import", source, "refused.h5", status=status)["error"]
    assert not os.path.exists("refused.h5")
    return error


def as_bytes(tensors):
    return {
        key: (t.dtype, t.shape, t.reshape(-1).view(torch.uint8).tolist())
        for key, t in tensors.items()
    }


def of_every_type():
    names = "uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"
    names += " complex64 float8_e5m2 float8_e4m3fn float8_e8m0fnu float4_e2m1fn_x2"
    raw = torch.randint(256, (3, 16), dtype=torch.uint8)
    tensors = {name: raw.clone().view(getattr(torch, name)) for name in names.split()}
    return tensors | {"a/b %é\n": raw > 9, "": torch.tensor(1.5), "empty": torch.ones(0, 3)}


def test_every_type_goes_in_and_comes_out():
    tensors = of_every_type()
    safetensors.torch.save_file(tensors, "in.safetensors")
    assert command("import", "in.safetensors", "a.h5", "--as", "my net")["tensors"] == len(tensors)
    assert as_bytes(relight.load("a.h5")["my net"]) == as_bytes(tensors)
    command("export", "a.h5", "out.safetensors", "--only", "my net")
    assert as_bytes(safetensors.torch.load_file("out.safetensors")) == as_bytes(tensors)
    assert "exists" in command("export", "a.h5", "a.h5", status=2)["error"]
    assert "itself" in command("export", "a.h5", "./a.h5", "--force", status=2)["error"]
    command("export", "a.h5", "out.safetensors", "--force")
    assert "my net.int8" in safetensors.torch.load_file("out.safetensors")


def rounded_once(doubles, dtype):
    """Some versions of PyTorch round twice, by way of float32."""
    limits = torch.finfo(dtype)
    leading = torch.exp2((doubles.frexp().exponent - 1).double())
    unit = limits.eps * leading.clamp(min=limits.tiny)
    return ((doubles / unit).round() * unit).to(dtype)


@pytest.mark.parametrize("name", ["bf16", "float16", "FP32"])
def test_rounding_is_to_the_nearest_with_ties_to_even(name):
    dtype = {"bf16": torch.bfloat16, "float16": torch.float16, "FP32": torch.float32}[name]
    halves = torch.arange(1 << 16, dtype=torch.int32)
    ties = torch.cat([halves << 16 | low for low in (0x8000, 0x7FFF, 0x1000, 0x3000)])
    weights = {
        "ties": ties.view(torch.float32),
        "half": halves.short().view(torch.float16),
        "brain": halves.short().view(torch.bfloat16),
        "double": torch.randn(1 << 21, dtype=torch.float64) * 1e5,
    }
    relight.save("a.h5", {"model": weights | {"count": torch.arange(3)}})
    notes = command("export", "a.h5", "out.safetensors", "--only", "model", "--dtype", name)[
        "notes"
    ]
    expected = {key: tensor.to(dtype) for key, tensor in weights.items()} | {
        "count": torch.arange(3),
        "double": rounded_once(weights["double"], dtype),
    }
    assert_close(
        safetensors.torch.load_file("out.safetensors"), expected, rtol=0, atol=0, equal_nan=True
    )
    overflown = {key for key, t in weights.items() if (t.isfinite() & expected[key].isinf()).any()}
    assert {note.rpartition("/")[2] for note in notes if "now infinite" in note} == overflown


def test_the_umask_is_respected():
    relight.save("a.h5", {"a": torch.ones(1)})
    command("export", "a.h5", "b.safetensors", umask=0o027)
    command("import", "b.safetensors", "c.h5", umask=0o002)
    assert [os.stat(name).st_mode & 0o777 for name in ("b.safetensors", "c.h5")] == [0o640, 0o664]


def test_an_overflow_is_told_beside_an_infinity():
    relight.save("a.h5", {"a": torch.tensor([1e6, -torch.inf]), "b": torch.tensor([1, torch.inf])})
    (note,) = command("export", "a.h5", "a.safetensors", "--dtype", "fp16")["notes"]
    assert note.endswith("now infinite: elements of a")


def test_export_takes_a_runs_best_and_verifies_it():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    run = relight.Run("run", save_every=1, keep=relight.Keep(metric="loss"))
    run.track(model=model, progress={"n": 1}).resume()
    for loss in (2.0, 1.0, 3.0):
        model[0].weight.data.fill_(loss)
        run.report(loss=loss)
        run.end_step()
    run.finish()
    assert command("export", "run@best", "a.safetensors")["notes"] == [
        "left out, as they are no tensors: progress"
    ]
    found = safetensors.torch.load_file("a.safetensors")
    assert found["model.0.weight"].equal(torch.ones(3, 3)) and found["model.1.weight"].equal(
        torch.ones(3, 3)
    )
    assert (
        "but under model"
        in command("export", "run", "b.safetensors", "--only", "modle", status=2)["error"]
    )
    with h5py.File("run/last.h5") as file:
        offset = file["state/model/1.bias"].id.get_offset()
    with open("run/last.h5", "r+b") as file:
        os.pwrite(file.fileno(), b"oops", offset)
    assert "wrong checksum" in command("export", "run", "b.safetensors", status=3)["error"]
    assert not os.path.exists("b.safetensors")


def test_both_ways_take_less_memory_than_one_tensor():
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (128 << 20, 128 << 20))

    large = torch.arange(48 << 20, dtype=torch.float32)
    relight.save("a.h5", {"large": large})
    command("export", "a.h5", "a.safetensors", "--dtype", "bf16", preexec_fn=capped)
    command("export", "a.h5", "b.safetensors", preexec_fn=capped)
    command("import", "b.safetensors", "b.h5", preexec_fn=capped)
    command("import", "b.h5", "c.h5", preexec_fn=capped)
    assert relight.load("c.h5")["model"]["large"].equal(large)


def test_names_never_reach_a_terminal_as_they_are():
    relight.save("a.h5", {"\x1b[2J": {"\x9b2J": torch.ones(1)}, "note": "\x9b\x7f\x1b"})
    for words in (
        ["show", "a.h5"],
        ["export", "a.h5", "b", "--force"],
        ["export", "a.h5", "c", "--only", "x"],
    ):
        for form in ([], ["--json"]):
            done = subprocess.run([BIN / "relight", *words, *form], capture_output=True, text=True)
            assert (said := done.stdout + done.stderr) and said.replace("\n", "").isprintable()


def test_a_sharded_set_by_its_index_or_its_directory():
    os.mkdir("set")
    safetensors.torch.save_file({"a": torch.ones(2), "stray": torch.ones(1)}, "set/1.safetensors")
    safetensors.torch.save_file({"b": torch.zeros(3)}, "set/2.safetensors")

    def write_index(**weight_map):
        with open(
            "set/model.safetensors.index.json", "w", encoding="utf-8-sig", newline="\r\n"
        ) as file:
            json.dump({"metadata": {}, "weight_map": weight_map}, file, indent=1)

    write_index(a="1.safetensors", b="2.safetensors")
    for source in ("set", "set/model.safetensors.index.json"):
        assert "'stray'" in command("import", source, "a.h5", "--force")["notes"][0]
        assert_close(relight.load("a.h5"), {"model": {"a": torch.ones(2), "b": torch.zeros(3)}})
    for name, message in [
        ("2.safetensors", "lacks 'a'"),
        ("3.safetensors", "No such file"),
        ("../set/1.safetensors", "not the name of a file beside it"),
        (os.path.abspath("set/1.safetensors"), "not the name of a file beside it"),
        (5, "expected a string"),
    ]:
        write_index(a=name)
        assert message in refusal("set")


def tensor(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("[]", "expected a map"),
        ("{", "parse error"),
        ('{"a": 1, "a": 2}', "given twice"),
        ("[" * 100_000, "nested deeper"),
        ({"a": tensor("F7")}, "unknown element type"),
        ({"a": tensor(shape=[3])}, "do not span"),
        ({"a": tensor(shape=[-2])}, "negative"),
        ({"a": tensor(shape=[2**40, 2**40])}, "too large"),
        ({"a": tensor(offsets=[8, 0])}, "do not span"),
        ({"a": tensor(shape=[4], offsets=[0, 16])}, "cut short"),
        ({"a": tensor(shape=[1], offsets=[0, 4])}, "4 bytes follow"),
        ({"a": tensor(shape=[1], offsets=[4, 8])}, "gap or an overlap"),
        ({"a": tensor(), "\x1b[2J": tensor()}, "gap or an overlap"),
        ({"a": {"dtype": "F32"}}, "'shape'"),
    ],
    ids=lambda case: case if isinstance(case, str) and len(case) < 30 else "",
)
def test_a_malformed_header_is_refused(header, message):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    with open("bad.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text + bytes(8))
    error = refusal("bad.safetensors")
    assert message in error and "bad.safetensors" in error and "\x1b" not in error


def test_files_of_other_kinds_are_refused():
    for content, message in [(b"", "cut short"), (b"version https://git-lfs", "header would have")]:
        with open("bad", "wb") as file:
            file.write(content)
        assert message in refusal("bad")
    torch.save({}, "a.pt")
    assert "relight.convert" in refusal("a.pt")
    assert "No such file" in refusal("absent")
    assert "has no safetensors" in refusal(".", status=2)


def test_plain_hdf5():
    large = np.random.rand(3000, 1001).astype("f4")
    with h5py.File("plain.h5", "w") as file:
        file.create_dataset("layers/0/weight", data=large, chunks=(100, 100), compression="gzip")
        file["tied"] = file["layers/0/weight"]
        file["layers/up"] = file["/"]
        arrays = {
            "big": np.arange(3, dtype=">i4"),
            "flag": np.array(True),
            "z": np.array([1j], "c8"),
        }
        file.update(arrays | {"half": np.ones(2, "f2"), "none": np.ones((0, 2)), "note": "text"})
        file["outside"] = h5py.ExternalLink("other.h5", "/")
    notes = command("import", "plain.h5", "a.h5")["notes"]
    assert len(notes) == 2 and "'note'" in notes[0] and "'outside'" in notes[1]
    found = relight.load("a.h5")["model"]
    assert found["layers.0.weight"].equal(torch.from_numpy(large)) and found["tied"].equal(
        found["layers.0.weight"]
    )
    assert all(found[name].tolist() == array.tolist() for name, array in arrays.items())
    assert found["half"].dtype == torch.float16 and os.path.getsize("a.h5") < 1.1 * large.nbytes

    with h5py.File("leak.h5", "w") as file:
        file.create_dataset("a", (4,), "u1", external=[("plain.h5", 0, 4)])
    assert "lies in other files" in refusal("leak.h5")
    with h5py.File("twice.h5", "w") as file:
        file["a/b"] = file["a.b"] = [1]
    assert "two tensors would be called model/a.b" in refusal("twice.h5", status=2)
    with h5py.File("lzf.h5", "w") as file:
        file.create_dataset("a", data=np.zeros(999), compression="lzf")
    assert "needs the filter 'lzf'" in refusal("lzf.h5")


def test_what_an_import_would_lose_is_said_or_refused():
    with h5py.File("plain.h5", "w") as file:
        file["größe".encode("latin1")] = [1.0, 2.0]
        file.attrs["config"] = "{}"
    assert command("import", "plain.h5", "a.h5")["notes"] == ["left out the attributes of '/'"]
    assert relight.load("a.h5")["model"]["gr\udcf6\udcdfe"].tolist() == [1, 2]

    os.mkdir("set")
    safetensors.torch.save_file({"a": torch.ones(1)}, part := "set/m-00001-of-00002.safetensors")
    assert "a part of a set" in refusal("set", status=2)
    for source in ("plain.h5", part):
        assert (
            "the source itself" in command("import", source, source, "--force", status=2)["error"]
        )


def test_a_large_chunk_is_unpacked_once():
    with h5py.File("plain.h5", "w") as file:
        numbers = np.random.randint(0, 4, (4096, 1024), "i8")
        file.create_dataset("a", data=numbers, chunks=numbers.shape, compression=1)
    # A shell counts what its finished children have read.
    script = '"$0" import plain.h5 a.h5 >/dev/null && grep rchar /proc/$$/io; true'
    read = subprocess.check_output(["sh", "-c", script, BIN / "relight"], text=True).split()[1]
    assert int(read) < 2 * os.path.getsize("plain.h5")
    assert (relight.load("a.h5")["model"]["a"].numpy() == numbers).all()


def test_tied_weights_that_safetensors_keeps_once():
    def tied():
        model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
        model[1].weight = model[0].weight
        return model

    safetensors.torch.save_model(saved := tied(), "a.safetensors")
    command("import", "a.safetensors", "a.h5")
    relight.load("a.h5", {"model": (loaded := tied())})
    assert_close(loaded.state_dict(), saved.state_dict())


def test_every_kind_of_edit_is_listed():
    relight.save("a.h5", {"d": {"w": torch.ones(2, 3), "v": torch.ones(1), "n": 1}})
    with h5py.File("a.h5") as saved, h5py.File("copy.h5", "w") as file:
        for group in saved:
            saved.copy(group, file)
        del file["state/d/w"], file["meta/step"]
        file.update({"state/d/w": np.ones((3, 2), "f4"), "meta/step": 5.0, "extra/b": [1]})
        file["state/d/v"].attrs["scale"] = 2
    assert command("import", "copy.h5", "b.h5")["notes"] == [
        "changed since it was saved: /meta/step",
        "changed since it was saved: d/w",
        "left out 'extra/b', which is not below /state",
        "left out the attributes of 'state/d/v'",
    ]
    assert relight.load("b.h5", {"d": {}}).step == 5

    with h5py.File("b.h5", "r+") as file:
        del file["state/d/v"]
    assert command("import", "b.h5", "b.h5", "--force")["notes"] == ["removed: d/v"]
    with pytest.raises(relight.IncompatibleError, match="v is missing"):
        relight.load("b.h5")


def test_malformed_hdf5_never_crashes_the_command():
    with h5py.File("plain.h5", "w") as file:
        file.create_dataset("a/b", data=np.arange(40).reshape(8, 5), chunks=(2, 5))
    with open("plain.h5", "rb") as file:
        content = file.read()
    dice, statuses = random.Random(1), set()
    for _ in range(100):
        broken = bytearray(content)
        for _ in range(4):
            broken[dice.choice([at for at in range(2600) if content[at]])] ^= 1 << dice.randrange(8)
        with open("broken.h5", "wb") as file:
            file.write(broken)
        words = [BIN / "relight", "import", "broken.h5", "a.h5", "--force", "--json"]
        limit = (resource.RLIMIT_FSIZE, (1 << 26, 1 << 26))
        done = subprocess.run(
            words,
            capture_output=True,
            restore_signals=False,
            preexec_fn=lambda limit=limit: resource.setrlimit(*limit),
        )
        statuses.add(done.returncode)
        assert ("error" in json.loads(done.stdout)) == (done.returncode != 0)
    assert 3 in statuses and statuses <= {0, 2, 3}


def test_an_edited_or_repacked_checkpoint_resumes():
    def train(folder, *flags):
        job = launch(
            2, "relight-train", "--dir", folder, "--data", __file__, "--save-every", 0, *flags
        )
        assert job.returncode == 0, job.stderr

    train("run", "--steps", 2)
    subprocess.run(["h5repack", "-f", "GZIP=1", "run/last.h5", "repacked.h5"], check=True)
    assert command("import", "repacked.h5", "same.h5")["notes"] == []
    command("diff", "run", "same.h5")

    with h5py.File("repacked.h5", "r+") as file:
        file["state/model/norm.bias"][...] = 7
        values = json.loads(file["meta/values"][()]) | {"schedule/step_count": 50}
        del file["meta/values"]
        file["meta/values"] = json.dumps(values)
    assert command("import", "repacked.h5", "edited.h5")["notes"] == [
        f"changed since it was saved: {name}" for name in ("/meta/values", "model/norm.bias")
    ]
    train("next", "--steps", 3, "--from", "./edited.h5")
    resumed = relight.load("next/last.h5")
    assert resumed["model"]["norm.bias"].min() > 6.9 and resumed["schedule"]["step_count"] == 51


def test_an_edit_wins_over_the_ranks_own_copies_and_keeps_the_types():
    code = """
import relight, torch
norm = {"mean": torch.full((2,), 1.0 + relight.rank())}
eight = torch.ones(2).to(torch.float8_e4m3fn)
relight.save("a.h5", {"norm": norm, "eight": eight, "old": torch.ones(1)})
"""
    assert launch(2, sys.executable, "-c", code).returncode == 0
    with h5py.File("a.h5", "r+") as file:
        file["state/norm/mean"][...] = 5
        file.move("state/old", "state/top5%")
    assert len(command("import", "a.h5", "b.h5")["notes"]) == 3
    found = relight.load("b.h5")
    assert found["norm"]["mean"].tolist() == [5, 5] and sorted(found) == ["eight", "norm", "top5%"]
    assert found["eight"].dtype == torch.float8_e4m3fn


def test_an_export_under_the_name_of_a_pickle_says_what_it_is():
    relight.save("a.h5", {"w": torch.ones(2)})
    assert "it is safetensors" in str(command("export", "a.h5", "w.pt"))
    assert "it is safetensors" not in str(command("export", "a.h5", "w.safetensors"))
    assert safetensors.torch.load_file("w.pt")["w"].tolist() == [1, 1]
