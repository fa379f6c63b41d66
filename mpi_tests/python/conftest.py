"""Every rank runs these tests, under mpirun or torchrun. Pass -x: a rank that fails must leave."""

import datetime
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch.distributed as dist

import relight

UNDER_TORCHRUN = "TORCHELASTIC_RUN_ID" in os.environ
HAS_MPI_IO = relight._core.has_mpi and not UNDER_TORCHRUN


class Job:
    """The first so many ranks."""

    def __init__(self, size):
        self.size, self.rank = size, dist.get_rank()
        self.group = self.comm = dist.new_group(range(size))
        if not UNDER_TORCHRUN:
            from mpi4py import MPI

            self.comm = MPI.COMM_WORLD.Split(self.rank < size, self.rank)

    def gather(self, item):
        items = [None] * self.size
        dist.all_gather_object(items, item, self.group)
        return items


def from_rank_0(make):
    made = [make() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(made)
    return made[0]


@pytest.fixture(scope="session", autouse=True)
def ranks():
    """`for job in ranks(3)` runs its body on the first three ranks, while the others wait."""
    if UNDER_TORCHRUN:
        dist.init_process_group("gloo")
    else:
        from mpi4py.MPI import COMM_WORLD

        rank, size = COMM_WORLD.rank, COMM_WORLD.size
        store = COMM_WORLD.bcast(tempfile.mkdtemp() if rank == 0 else None)
        dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=size)
    assert dist.get_world_size() == 4
    jobs = {size: Job(size) for size in (1, 2, 3, 4)}

    def first(size):
        if dist.get_rank() < size:
            yield jobs[size]
        dist.barrier()

    return first


@pytest.fixture
def directory():
    shared = Path(from_rank_0(tempfile.mkdtemp))
    yield shared
    dist.monitored_barrier(timeout=datetime.timedelta(seconds=60))
    if dist.get_rank() == 0:
        shutil.rmtree(shared)


@pytest.fixture
def path(directory):
    return directory / "state.h5"


@pytest.fixture(params=["direct", "gather"] + (["collective"] if HAS_MPI_IO else []))
def io(request):
    return request.param
