"""The core's collectives over mpi4py, for builds that have no MPI of their own."""

import abc
import functools
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mpi4py import MPI

from .._core import Communicator, refuse_worlds_of_one, register_library
from .._errors import UsageError

Messages = list[tuple[int, memoryview]]
Memories = Sequence[memoryview]
Start = Callable[..., list[Any]]
"""Takes the memory that is written and then that which is only read. Gives the requests."""

_LARGEST_MESSAGE = 1 << 30
"""MPI's counts are ints."""
_OPERATIONS = {"max": MPI.MAX, "sum": MPI.SUM, "or": MPI.BOR, "xor": MPI.BXOR}

_unfinished: dict[int, object] = {}
"""The memory of calls in flight. MPI may touch that of an abandoned one at any later time."""


@functools.cache
def _key() -> int:
    return MPI.Comm.Create_keyval()


def communicator_of(comm: Any) -> Communicator:
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise UsageError("MPI is not running")
    if comm == MPI.COMM_NULL:
        raise UsageError("the communicator is MPI_COMM_NULL")
    if comm.Is_inter():
        raise UsageError("an intercommunicator must be merged first")
    if (known := comm.Get_attr(_key())) is None:
        library = MPI.Get_library_version().replace("\n", ",").partition(",")[0]
        if MPI.COMM_WORLD.size == 1:
            refuse_worlds_of_one(library)
        register_library("mpi", f"{library}, through mpi4py")
        known = Communicator.over(Channel(comm), comm.rank, comm.size)
        comm.Set_attr(_key(), known)
    return known  # type: ignore[no-any-return]


def _parts(memory: memoryview) -> Iterator[memoryview]:
    return (memory[at : at + _LARGEST_MESSAGE] for at in range(0, len(memory), _LARGEST_MESSAGE))


class _Calls(abc.ABC):
    """Each method starts a call on `comm`, and leaves the rest to `_complete`."""

    comm: Any

    def broadcast(self, memory: memoryview, root: int) -> Any:
        def start(own: memoryview) -> list[Any]:
            return [self.comm.Ibcast(part, root) for part in _parts(own)]

        return self._complete(start, [memory])

    def all_reduce(self, memory: memoryview, reduction: str) -> Any:
        def start(own: memoryview) -> list[Any]:
            return [self.comm.Iallreduce(MPI.IN_PLACE, [own, MPI.UINT64_T], _OPERATIONS[reduction])]

        return self._complete(start, [memory])

    def send_receive(self, sends: Messages, receives: Messages) -> Any:
        def start(*memories: memoryview) -> list[Any]:
            posts = [(self.comm.Irecv, peer) for peer, _ in receives]
            posts += [(self.comm.Isend, peer) for peer, _ in sends]
            paired = zip(posts, memories, strict=True)
            return [post(part, peer) for (post, peer), own in paired for part in _parts(own)]

        return self._complete(start, [own for _, own in receives], [own for _, own in sends])

    @abc.abstractmethod
    def _complete(self, start: Start, written: Memories, only_read: Memories = ()) -> Any: ...


class Channel(_Calls):
    """A copy of the user's communicator, so that their messages never meet ours."""

    def __init__(self, users: Any) -> None:
        self._users, self._owner = users, os.getpid()

    @functools.cached_property
    def comm(self) -> Any:
        """Collective, so it is put off until a call that is."""
        return self._users.Dup()

    def __del__(self, is_finalized: Any = MPI.Is_finalized, process: Any = os.getpid) -> None:
        if "comm" in vars(self) and not is_finalized() and process() == self._owner:
            self.comm.Free()

    def _complete(self, start: Start, written: Memories, only_read: Memories = ()) -> None:
        MPI.Request.Waitall(start(*written, *only_read))

    def start_maximum(self, numbers: list[int]) -> Callable[[], list[int]]:
        words = array("Q", numbers)
        request = self.comm.Iallreduce(MPI.IN_PLACE, [words, MPI.UINT64_T], MPI.MAX)
        _unfinished[id(words)] = words

        def finish() -> list[int]:
            request.Wait()
            del _unfinished[id(words)]
            return words.tolist()

        return finish

    def for_background(self) -> "BackgroundChannel":
        return BackgroundChannel(self.comm.Dup())


class BackgroundChannel(_Calls):
    """Works on copies of the bytes. Each method returns a function that says whether it is done."""

    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self.allows_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE

    def _complete(
        self, start: Start, written: Memories, only_read: Memories = ()
    ) -> Callable[[], bool]:
        copies = [memoryview(bytearray(memory)) for memory in (*written, *only_read)]
        _unfinished[id(copies)] = copies
        requests = start(*copies)

        def is_done() -> bool:
            if not MPI.Request.Testall(requests):
                return False
            for memory, copy in zip(written, copies, strict=False):
                memory[:] = copy
            del _unfinished[id(copies)]
            return True

        return is_done

    def close(self) -> None:
        self.comm.Free()
