"""The sampler, the types, the generator and the schedulers against PyTorch."""

import itertools
import random
import re

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler

from checkpoints import bytes_of, rank_document
from jobs import probe


def torch_epochs(case, ranks, rank):
    sampler = DistributedSampler(
        range(case["size"]), ranks, rank, case["shuffle"], case["seed"], case["tail"] == "drop"
    )
    for epoch in range(3):
        sampler.set_epoch(epoch)
        unpadded = len(range(rank, case["size"], ranks))
        yield list(sampler)[: unpadded if case["tail"] == "uneven" else None]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_the_order_is_distributed_samplers(ranks):
    cases = [
        {"size": size, "batch": per_rank * ranks, "seed": seed, "shuffle": shuffle, "tail": tail}
        for size, per_rank, (seed, shuffle), tail in itertools.product(
            [1, 4, 12, 101, 1003],
            [1, 8],
            [(0, True), (2**32 - 2, True), (2**40 + 5, True), (0, False)],
            ["pad", "drop", "uneven"],
        )
        if size >= ranks or tail != "drop"
    ]
    cases.append({"size": 101, "batch": 7, "seed": 1, "shuffle": True, "tail": "uneven"})
    for rank, results in enumerate(probe("state_probe", "sample_epochs", cases, ranks)):
        for case, epochs in zip(cases, results, strict=True):
            assert epochs == list(torch_epochs(case, ranks, rank)), case


def test_the_order_where_torch_changes_its_method():
    size = 214_748_364
    expected = torch.randperm(size, generator=torch.Generator().manual_seed(3), dtype=torch.int32)
    assert probe("state_probe", "first_batch", {"size": size}) == [expected[:100].tolist()]


def test_every_dense_type_has_torchs_name_and_bytes_and_h5py_reads_its_values(tmp_path):
    raw = bytes(range(256)) + random.Random(0).randbytes(1024)
    path = tmp_path / "types.h5"
    (result,) = probe("torch_probe", "save_types", {"path": path, "bytes": {"$bytes": raw.hex()}})
    assert result["came_back"]
    # Quantized types, and those that LibTorch declares but cannot compute with.
    assert all(re.fullmatch(r"Q.*|Bits.*|U?Int[1-7]", name) for name in result["refused"])

    content = path.read_bytes()
    with h5py.File(path) as file:
        assert len(file["index"]) == 23 + hasattr(torch, "float8_e5m3fnu")
        for row in file["index"]:
            name = row["type"].decode()
            source = torch.frombuffer(bytearray(raw), dtype=torch.uint8)
            source = source % 2 if name == "bool" else source
            assert content[row["offset"] :][: row["nbytes"]] == source.numpy().tobytes()
            expected, found = source.view(getattr(torch, name)), file["state"][name][...]
            if found.dtype == np.uint8:
                expected = source
            elif name.endswith("complex32"):
                parts = [found["r"], found["i"]] if found.dtype.names else [found.real, found.imag]
                found = np.stack(parts, -1).flatten()
                expected = source.view(torch.float16 if name == "complex32" else torch.bfloat16)
            if expected.is_floating_point():
                expected = expected.double()
            np.testing.assert_array_equal(found, expected.numpy(), err_msg=name)


def test_torch_goes_on_from_each_ranks_generator_in_the_file(tmp_path):
    path = tmp_path / "generator.h5"
    drawn = probe("torch_probe", "draw_after_saving", {"path": path}, ranks=2)
    assert drawn[0] != drawn[1]
    for rank, numbers in enumerate(drawn):
        state = bytes_of(rank_document(path, rank)["values"]["relight/torch_cpu"])
        torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
        assert torch.randn(5, dtype=torch.float64).tolist() == numbers


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
def test_the_plateau_scheduler(mode, threshold_mode):
    dice = random.Random(4)
    metrics = [3 + dice.gauss(0, 0.3) + (0.03 if mode == "max" else -0.03) * i for i in range(80)]
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimizer, mode, 0.5, 2, 0.05, threshold_mode, cooldown=1, min_lr=0.001
    )
    expected = []
    for metric in metrics:
        scheduler.step(metric)
        expected.append(optimizer.param_groups[0]["lr"])
    assert len(set(expected)) > 3
    arguments = {"mode": mode, "threshold_mode": threshold_mode, "metrics": metrics}
    assert probe("torch_probe", "plateau_rates", arguments) == [expected]


def test_the_loss_scaler():
    dice = random.Random(5)
    finite_steps = [dice.random() < 0.8 for _ in range(100)]
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0)
    scaler = torch.amp.GradScaler("cpu", growth_factor=1.7, backoff_factor=0.3, growth_interval=3)
    expected = []
    for finite in finite_steps:
        optimizer.zero_grad()
        scaler.scale(weight.sum() * (1 if finite else float("inf"))).backward()
        scaler.step(optimizer)
        scaler.update()
        expected.append(scaler.get_scale())
    assert probe("torch_probe", "loss_scales", finite_steps) == [expected]
