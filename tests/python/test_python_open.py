"""relight.open, against h5py, NumPy's indexing and PyTorch."""

import collections
import html.parser
import random
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch

import relight
from jobs import ROOT, launch


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def bytes_read():
    with open("/proc/self/io") as counts:
        return int(counts.read().split()[1])


def flip_last_byte(path, name):
    with h5py.File(path) as file:
        # That dataset has room to grow.
        used = file["ranks/rows"]["tensors_length"].sum() if name == "ranks/tensors" else None
        offset = file[name].id.get_offset() + int(used or file[name].nbytes) - 1
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def make_run(directory, losses):
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    keep = relight.Keep(last=1, best=1, metric="loss")
    run = relight.Run(directory, save_every=1, keep=keep, config={"lr": 0.5})
    run.track(model=model, optimizer=optimizer).resume()
    weights = []
    for loss in losses:
        model(torch.ones(3)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        weights.append(model.weight.detach().clone())
        run.report(loss=loss)
        run.end_step()
    run.finish()
    return weights


def test_a_run_opens_and_loads_by_name(tmp_path):
    weights = make_run(tmp_path, [0.5, 0.25, 0.75])
    with relight.open(f"{tmp_path}@best") as file:
        assert (file.step, file.world_size, file.metrics) == (2, 1, {"loss": 0.25})
        assert file.config == {"lr": 0.5} and file.path.name == "step-0000000002.h5"
        assert {"model/bias", "model/weight"} <= file.keys()
        assert not [name for name in file if name.startswith("relight")]
        weight = file["model/weight"]
        assert (weight.shape, weight.dtype) == ((2, 3), "float32")
        assert np.array_equal(weight, weights[1]) and set(file["model"]) == {"weight", "bias"}
        assert file["optimizer"]["model.weight.exp_avg"].shape == (2, 3)
        assert "model/nothing" not in file and file.get("mode") is None
    with pytest.raises(relight.UsageError, match="is closed"):
        weight[0]
    assert relight.open(tmp_path).step == 3
    assert torch.equal(relight.load(f"{tmp_path}@2")["model"]["weight"], weights[1])
    model = torch.nn.Linear(3, 2)
    assert relight.load(f"{tmp_path}@best", {"model": model}, only=["model"]).step == 2
    assert torch.equal(model.weight, weights[1])
    with pytest.raises(relight.UsageError, match="at or before step 1"):
        relight.open(f"{tmp_path}@1")


def test_any_index_gives_what_numpy_does(path):
    whole = np.arange(7 * 300 * 1100, dtype=np.int32).reshape(7, 300, 1100)
    relight.save(path, {"a": whole, "scalar": np.array(2.5), "empty": np.zeros((0, 3))})
    file, dice = relight.open(path), random.Random(1)

    def item(size):
        ends = [dice.choice([None, dice.randint(-size - 2, size + 2)]) for _ in range(2)]
        piece = slice(*ends, dice.choice([None, 1, 3, -1, -7]))
        return dice.choice([piece, piece, dice.randrange(-size, size)])

    indices = [(), ..., (..., 5), (None, 1, ..., None, 2), [3, 1], np.int8(3), whole[:, 0, 0] > 0]
    indices += [tuple(map(item, whole.shape[: dice.randint(1, 3)])) for _ in range(150)]
    for index in indices:
        found = file["a"][index]
        assert found.dtype == np.int32 and np.array_equal(found, whole[index]), index
    assert file["scalar"][()] == 2.5 and file["empty"][...].shape == (0, 3)
    for index in (7, (0, 0, 0, 0), (0, -301)):
        with pytest.raises(IndexError):
            file["a"][index]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.bool, torch.complex64])
def test_types_come_as_numpy_or_pytorch(path, dtype):
    whole = (torch.randn(4, 5) * 100).to(dtype)
    relight.save(path, {"a": whole, "one": whole[0, 0].clone()})
    found = relight.open(path, framework="torch")["a"][1:3, ::2]
    assert found.dtype == dtype and torch.equal(found, whole[1:3, ::2])
    expected = (whole.float() if dtype == torch.bfloat16 else whole).numpy()
    file = relight.open(path)
    assert file["a"][1:].dtype == expected.dtype and np.array_equal(file["a"], expected)
    assert file["one"][()] == expected[0, 0]


def test_a_type_that_numpy_lacks_is_named(path):
    relight.save(path, {"a": torch.ones(2).to(torch.float8_e4m3fn)})
    with pytest.raises(relight.IncompatibleError, match=r"float8_e4m3fn.*torch"):
        relight.open(path)["a"][...]
    assert relight.open(path, framework="torch")["a"][...].float().tolist() == [1, 1]


def test_values_come_back_with_their_tensors_unread(path):
    data = {"best": (0.5, "x"), "seen": collections.Counter(a=2), "a/b": [np.ones(2)], 3: 2**70}
    relight.save(path, {"progress": data, "plain": [1, None]})
    file = relight.open(path)
    assert file["plain"] == [1, None] and "progress" in list(file)
    found = file["progress"]
    assert found.pop("a/b")[0][...].tolist() == [1, 1]
    assert found == {key: item for key, item in data.items() if key != "a/b"}


def test_a_per_rank_entry_is_a_list(path):
    code = f"""
import numpy as np, relight
rank = relight.rank()
own = {{"name": f"rank {{rank}}", "rows": np.full((rank + 1, 2), rank)}}
relight.save({str(path)!r}, {{"own": relight.PerRank(own), "bare": relight.PerRank(own["rows"])}})
"""
    assert launch(3, sys.executable, "-c", code).returncode == 0
    file = relight.open(path)
    assert [one["name"] for one in file["own"]] == ["rank 0", "rank 1", "rank 2"]
    assert file["own"][2]["rows"][1:].tolist() == [[2, 2]] * 2
    assert [one.shape for one in file["bare"]] == [(1, 2), (2, 2), (3, 2)]
    flip_last_byte(path, "ranks/tensors")
    with pytest.raises(relight.DamagedError):
        relight.open(path, verify_slices=False)["bare"][2][...]


def test_it_reads_what_is_asked_for_and_verifies_as_it_says(path):
    relight.save(path, {"big": np.ones((4000, 1000)), "small": np.arange(3)})
    start = bytes_read()
    file = relight.open(path)
    assert file["big"].shape == (4000, 1000) and file["small"][1] == 1
    assert relight.open(path, verify_slices=False)["big"][:10].sum() == 10_000
    assert bytes_read() - start < 1_000_000
    assert file["big"][0].sum() == file["big"][1].sum() == 1000
    assert 32_000_000 < bytes_read() - start < 34_000_000

    flip_last_byte(path, "state/big")
    for verify_slices, index in [(True, 0), (True, ...), (False, ...)]:
        with pytest.raises(relight.DamagedError, match="big does not match"):
            relight.open(path, verify_slices=verify_slices)["big"][index]
    assert relight.open(path)["small"][...].tolist() == [0, 1, 2]


def test_it_outlasts_the_file_and_a_job_that_keeps_deleting(path, tmp_path):
    relight.save(path, {"a": np.zeros(3)})
    file = relight.open(path)
    relight.save(path, {"a": np.ones(5)})
    path.unlink()
    assert file["a"][...].tolist() == [0, 0, 0]

    code = """
import sys, numpy as np, relight
step = np.zeros(1000)
run = relight.Run(sys.argv[1], save_every=1, keep=relight.Keep(last=1)).track(step=step)
run.resume()
while run.step < 400:
    step += 1
    run.end_step()
    if run.step == 1: print(flush=True)
"""
    steps = set()
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        while job.poll() is None:
            with relight.open(tmp_path) as file:
                assert set(file["step"][...]) == {file.step}
                steps.add(file.step)
            live = {"step": np.zeros(1000)}
            assert relight.load(tmp_path, live).step == live["step"][0]
    assert job.returncode == 0 and len(steps) > 1


def test_it_needs_no_pytorch_starts_no_mpi_and_changes_no_generator(tmp_path):
    make_run(tmp_path, [1.0])
    code = """
import random, sys, numpy as np, relight
before = random.getstate(), np.random.get_state()[1].tolist()
with relight.open(sys.argv[1]) as file:
    assert [file[name] for name in file] and file["model/bias"][...].shape == (2,)
assert before == (random.getstate(), np.random.get_state()[1].tolist())
assert not {"torch", "mpi4py"} & set(sys.modules)
"""
    subprocess.run(
        ["env", "OMPI_COMM_WORLD_SIZE=2", sys.executable, "-c", code, tmp_path], check=True
    )


def test_a_notebook_gets_a_tree_in_which_names_stay_text(path):
    layers = {f"layers.{number}.weight": torch.ones(1) for number in range(2500)}
    relight.save(path, {"model": layers, "<script>": ["<b>"], "z": np.ones((2, 3))})
    tags, texts = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(relight.open(path)._repr_html_())
    assert set(tags) == {"details", "summary", "div", "code"} and len(tags) < 5000
    assert {"model", "layers", "<script> ", "['<b>']", "float64[2, 3]"} <= set(texts)
    assert texts[-1].endswith(" more")


@pytest.mark.parametrize("name", ["state.h5", "libtorch.h5", "python.h5", "python_run", "run@1"])
def test_the_files_of_format_1_open(name):
    path = ROOT / "tests/compatibility/format_1" / name
    with relight.open(path, framework="torch") as file, h5py.File(file.path) as plain:
        assert [file[key] for key in file] and file._repr_html_()
        rows = [row["name"].decode() for row in plain["index"]]
        for key in (key for key in rows if not key.startswith("relight")):
            found = file[key][...].reshape(-1).view(torch.uint8).numpy().tobytes()
            with open(file.path, "rb") as raw:
                raw.seek(plain["state"][key].id.get_offset() or 0)
                assert found == raw.read(plain["state"][key].id.get_storage_size()), key
