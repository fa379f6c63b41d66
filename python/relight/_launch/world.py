"""Which ranks take part in a call."""

import contextlib
import ctypes
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

from .._core import Communicator, finalize_mpi_at_exit, has_mpi, has_open_mpi
from .._errors import Error, UsageError

Comm: TypeAlias = Any
"""An mpi4py communicator, a process group of torch.distributed, "self", or None for the job."""


def rank(comm: Comm = None) -> int:
    return communicator(comm).rank


def world_size(comm: Comm = None) -> int:
    return communicator(comm).size


def communicator(comm: Comm) -> Communicator:
    if comm is None:
        return _whole_job()
    if isinstance(comm, str) and comm == "self":
        return Communicator.solo()
    mpi, distributed = sys.modules.get("mpi4py.MPI"), _distributed()
    if mpi and isinstance(comm, mpi.Comm):
        if has_mpi:
            return Communicator.from_fortran(comm.py2f())
        from .mpi import communicator_of

        return communicator_of(comm)
    if distributed and isinstance(comm, distributed.ProcessGroup):
        from . import gloo

        return gloo.communicator_of(comm)
    raise UsageError(f"comm is neither mpi4py's nor torch.distributed's, nor 'self': {comm!r}")


@contextlib.contextmanager
def local_errors() -> Iterator[None]:
    """For a call that this process makes alone. Its errors are on no other rank of the job."""
    try:
        yield
    except Error as error:
        sizes = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
        distributed = _distributed()
        if (_number_in(*sizes) or 1) > 1 or (distributed and distributed.get_world_size() > 1):
            error.on_every_rank = False
        raise


def _distributed() -> Any:
    """torch.distributed, if the program has started it."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _number_in(*variables: str) -> int | None:
    """That of the first one that is set."""
    texts = (os.environ.get(variable, "") for variable in variables)
    return next((int(text) for text in texts if text.isdecimal()), None)


def _can_start_mpi() -> bool:
    """Open MPI takes its ranks from its own launcher or from PMIx, and not from `--mpi=pmi2`."""
    has_its_launcher = bool({"OMPI_COMM_WORLD_SIZE", "PMIX_RANK"} & os.environ.keys())
    if not has_mpi:  # mpi4py's may be Open MPI
        return has_its_launcher and importlib.util.find_spec("mpi4py") is not None
    return has_its_launcher or not has_open_mpi


def _whole_job() -> Communicator:
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    mpi_ranks = _number_in("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
    if mpi_ranks is None and "PMIX_RANK" in os.environ:
        mpi_ranks = _number_in("SLURM_STEP_NUM_TASKS") or 1
    if under_torchrun:
        mpi_ranks = None  # those of the launcher that started torchrun

    mpi = sys.modules.get("mpi4py.MPI")
    is_started = mpi is not None and mpi.Is_initialized()
    if (distributed := _distributed()) and (
        distributed.get_world_size() != mpi_ranks or not (is_started or _can_start_mpi())
    ):
        return communicator(distributed.group.WORLD)
    expected = _number_in("WORLD_SIZE") or 1
    is_farm = os.environ.get("RELIGHT_TASK_FARM") == "1"
    if expected > (mpi_ranks or 1) and not is_farm:
        raise UsageError(
            f"WORLD_SIZE is {expected}, but each process would take itself for rank 0. Call "
            "torch.distributed.init_process_group() first. If the processes are meant to be "
            "separate jobs, set RELIGHT_TASK_FARM=1."
        )
    if under_torchrun:
        return Communicator.solo()
    if mpi and is_started:
        return communicator(mpi.COMM_WORLD)
    # Where srun's tasks make no MPI world, the core says so.
    tasks = _number_in("SLURM_STEP_NUM_TASKS") or 1
    if has_mpi and (mpi_ranks or tasks > 1):
        return Communicator.mpi_world()
    if (mpi_ranks or (1 if is_farm else tasks)) > 1:
        return communicator(_start_mpi4py().COMM_WORLD)
    return Communicator.solo()


def _start_mpi4py() -> Any:
    try:
        import mpi4py

        # Its own way, a rank that has failed would wait for the others at its exit.
        mpi4py.rc.initialize = mpi4py.rc.finalize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UsageError(
            "a launcher has started several ranks, and this build of Relight reaches them through "
            f"mpi4py, which does not load ({error}). Run `pip install mpi4py` and load the "
            "launcher's MPI, or call torch.distributed.init_process_group() first."
        ) from error
    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_MULTIPLE)
    library = ctypes.CDLL(MPI.__file__)
    calls = (library.MPI_Finalized, library.MPI_Finalize)
    finalize_mpi_at_exit(*(ctypes.cast(call, ctypes.c_void_p).value for call in calls))
    return MPI
