"""The way of a GPU's tensors, on a simulated one. tests/gpu has what needs a real one."""

import sys
from contextlib import closing

import h5py
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import relight
from jobs import ROOT, launch
from relight._adapters.torch import process
from simulated_gpu import SimulatedGpu


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimulatedGpu().install(monkeypatch.setattr)
    yield gpu
    gpu.is_stalled = False


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def saved_values(path, name="state/w"):
    with h5py.File(path) as file:
        return np.unique(file[name]).tolist()


def test_a_random_scope_knows_the_states_devices(gpu, monkeypatch):
    found = []
    monkeypatch.setattr(process, "_own_gpus", lambda at: found.append(at.device_drivers()) or [])
    with relight.Run(None).track(model=nn.Linear(1, 1)).random_scope():
        assert [driver.model() for driver in found[0]] == ["simulated"]


@pytest.mark.parametrize("how", ["blocking", "background", "overlapped"])
def test_any_view_goes_there_and_back(gpu, path, how):
    def state(seed):
        torch.manual_seed(seed)
        large = torch.randn(1500, 1001)
        views = [
            large.clone()[3:, 5::2].t(),
            large[7].bfloat16(),
            large[0, :2] + 1j,
            large[0, 0].clone().expand(4),
        ]
        return {"model": nn.Linear(300, 300), "large": large, "views": views}

    saved, loaded = state(0), state(1)
    for _ in range(2):
        gpu.downloaded = 0
        if how == "blocking":
            relight.save(path, saved)
        else:
            relight.save_async(path, saved, overlapped=how == "overlapped").wait()
    assert 9_000_000 < gpu.downloaded < 10_000_000
    relight.load(path, loaded)
    for both in (saved, loaded):
        both["model"] = both["model"].state_dict()
    assert_close(loaded, saved, rtol=0, atol=0)


def test_saves_and_loads_come_after_the_users_work(gpu, path):
    state = {"w": torch.zeros(1 << 20)}
    gpu.users.add(lambda: state["w"].fill_(1))
    relight.save(path, state)
    assert saved_values(path) == [1]

    gpu.users.add(lambda: state["w"].fill_(2))
    pending = relight.save_async(path, state)
    state["w"].fill_(3)
    pending.wait()
    assert saved_values(path) == [2]

    gpu.users.add(lambda: state["w"].fill_(4))
    relight.load(path, state)
    gpu.synchronize()
    assert state["w"].unique().tolist() == [2]


@pytest.mark.parametrize(
    "room", ["enough", "taken by the training", "taken by another rank", "shared with another rank"]
)
def test_a_graph_that_no_hook_sees_never_tears_an_overlapped_save(gpu, path, room):
    weight = nn.Parameter(torch.zeros(1 << 20))
    state = {"w": weight, "optimizer": torch.optim.SGD([weight])}
    if room == "taken by another rank":
        gpu.largest_allocation = 1 << 20
    if room == "shared with another rank":
        # That one takes its own between this one's two looks.
        answers = iter([8 << 30])
        gpu.mem_get_info = lambda device: (next(answers, 1 << 29), 16 << 30)
    for _ in range(2):
        relight.save_async(path, state, overlapped=True).wait()
    if room == "taken by the training":
        gpu.free_bytes = 1 << 29
    gpu.users.add(lambda: weight.data.fill_(1))
    # A host that waited for the device would now wait for ever.
    gpu.is_stalled = True
    pending = relight.save_async(path, state, overlapped=True)
    gpu.users.add(lambda: weight.data.fill_(2))
    gpu.downloaded = 0
    gpu.synchronize()
    assert (gpu.downloaded == 0) == (room == "enough"), "the user's stream waits for a download"
    gpu.is_stalled = False
    pending.wait()
    assert saved_values(path) == [1]


def test_the_staging_is_pinned_at_the_size_asked_for_and_is_given_back(gpu, tmp_path):
    before = set(gpu.pinned)
    with closing(relight.Run(tmp_path, save_every=1, background=True)) as run:
        run.track(w=torch.zeros(1_100_000)).resume()
        run.end_step()
        run.end_step()
        area = max(gpu.pinned.keys() - before, key=gpu.pinned.get)
        assert 4_400_000 <= gpu.pinned[area] < 4_410_000
    assert area not in gpu.pinned


def test_capture_is_refused_and_a_failing_device_loses_nothing(gpu, path):
    state = {"w": torch.zeros(1 << 20)}
    relight.save_async(path, state, overlapped=True).wait()
    state["w"].fill_(1)
    gpu.is_capturing = True
    with pytest.raises(relight.UsageError, match="graph is being captured"):
        relight.save(path, state)
    gpu.is_capturing, gpu.is_broken = False, True
    for call in (lambda *given: relight.save_async(*given, overlapped=True).wait(), relight.save):
        with pytest.raises(relight.IoError, match="fallen off the bus"):
            call(path, state)
    assert saved_values(path) == [0]


REPLICAS = """
import sys, h5py, torch, relight
from mpi4py import MPI
from simulated_gpu import SimulatedGpu
gpu, rank, path = SimulatedGpu().install(), relight.rank(), sys.argv[1]
torch.manual_seed(0)
state = {f"w{number}": torch.randn(1 << 20) for number in range(6)}
state["transposed"] = torch.randn(300, 200).t()
state["unaligned"] = torch.randn(20_001).bfloat16()[1:]

def overlapped(**options):
    return relight.save_async(path, state, overlapped=True, **options).wait()

def check(save, differing=()):
    gpu.downloaded = 0
    assert list(save().differing) == list(differing)
    with h5py.File(path) as file:
        for name in ("w0", "w3", "w5", "transposed") * (rank == 0):
            assert torch.from_numpy(file["state"][name][...]).equal(state[name])
    return MPI.COMM_WORLD.allgather(gpu.downloaded)

saves = [lambda: relight.save(path, state), lambda: relight.save_async(path, state).wait()]
for gpu.free_bytes, save in [*[(8 << 30, save) for save in (*saves, overlapped)], (0, overlapped)]:
    for _ in range(2):
        downloaded = check(save)
        assert 25.4e6 < sum(downloaded) < 26e6 and max(downloaded) < 13e6, downloaded
    for name in ("w3", "transposed", "unaligned"):
        first = state[name][(0,) * state[name].ndim]
        first.mul_(-1 if rank == 1 else 1)
        check(save, [name])
        expected = state[name].clone()
        state[name].zero_()
        relight.load(path, state)
        assert state[name].equal(expected)
        first.mul_(-1 if rank == 1 else 1)
    # What has differed is downloaded in case it does again, until the state is another.
    state[f"new{len(state)}"] = 1

gpu.largest_allocation = 1 << 20 if rank == 1 else 8 << 30
assert check(saves[0])[1] > 25_000_000
"""


def test_replicas_are_compared_on_the_device_and_downloaded_once(path):
    code = f"import sys; sys.path.append({str(ROOT / 'tests/python')!r})\n{REPLICAS}"
    done = launch(3, sys.executable, "-m", "mpi4py", "-c", code, path)
    assert done.returncode == 0, done.stderr


def trained(kind, steps, **options):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(10)))
    optimizer = kind(model.parameters(), lr=torch.tensor(0.1), foreach=False, **options)
    for _ in range(steps):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"].mul_(0.5)
    return {"model": model, "optimizer": optimizer}


class Loading(torch.optim.AdamW):
    def load_state_dict(self, state):
        super().load_state_dict(state)


class Saving(torch.optim.AdamW):
    def state_dict(self):
        return super().state_dict()


@pytest.mark.parametrize(
    "kind",
    [
        torch.optim.AdamW,
        torch.optim.NAdam,
        torch.optim.ASGD,
        torch.optim.Adafactor,
        Loading,
        Saving,
    ],
)
def test_a_load_keeps_every_address_that_a_graph_may_have_captured(path, kind):
    def tensors_of(optimizer):
        fields = [*optimizer.state.values(), *optimizer.param_groups]
        return [held[key] for held in fields for key in sorted(held) if torch.is_tensor(held[key])]

    saved, live = trained(kind, 3), trained(kind, 1)
    relight.save(path, saved)
    captured = tensors_of(live["optimizer"])
    relight.load(path, live)
    addresses = [one.data_ptr() for one in tensors_of(live["optimizer"])]
    assert addresses == [one.data_ptr() for one in captured]
    assert_close(captured, tensors_of(saved["optimizer"]), rtol=0, atol=0)


def test_state_that_a_graph_may_have_captured_is_not_dropped_in_silence(path):
    saved, live = trained(torch.optim.AdamW, 0), trained(torch.optim.AdamW, 1)
    for state in (saved, live):
        state["optimizer"].param_groups[0]["capturable"] = True
    relight.save(path, saved)
    assert "captured again" in " ".join(relight.load(path, live).inexact_because)
    assert relight.load(path, live).exact


def test_no_number_is_read_for_each_parameter(path):
    class Counting(TorchDispatchMode):
        reads = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.reads += operator is torch.ops.aten._local_scalar_dense.default
            return operator(*args, **(kwargs or {}))

    state = trained(torch.optim.AdamW, 2, fused=True)
    with Counting() as counting:
        relight.save(path, state)
    assert counting.reads < 3
    assert relight.open(path)["optimizer/model.0.bias"]["state"]["step"] == 2


def test_dtensor_does_not_synchronize_the_generators_a_second_time(gpu, path, monkeypatch):
    """PyTorch's tracker refuses a CPU, so this sees only how it is made."""
    from torch import distributed
    from torch.distributed import tensor

    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        state = {"w": tensor.ones(4, device_mesh=tensor.init_device_mesh("cpu", (1,)))}
        monkeypatch.setattr(tensor._random, "OffsetBasedRNGTracker", lambda mesh, **given: given)
        for tracker, expected in [(None, None), ("made", {"run_state_sync": False})]:
            monkeypatch.setattr(tensor._random, "_rng_tracker", tracker)
            relight.save(path, state)
            monkeypatch.setattr(tensor._random, "_rng_tracker", None)
            assert relight.load(path, state).exact and tensor._random._rng_tracker == expected
    finally:
        distributed.destroy_process_group()
