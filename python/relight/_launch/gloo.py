"""The core's collectives over torch.distributed, for jobs that have no MPI world."""

import atexit
import ctypes
import datetime
import queue
import threading
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .._core import Communicator

Messages = list[tuple[int, memoryview]]

# A rank may wait long for another's disk. A dead one shows by its closed connection.
_TIMEOUT = datetime.timedelta(hours=24)
_SIGN = -(2**63)

_communicators: weakref.WeakKeyDictionary[Any, Communicator] = weakref.WeakKeyDictionary()
_channels: "weakref.WeakSet[Channel]" = weakref.WeakSet()


@atexit.register
def _outlive_the_interpreter() -> None:
    """A group's destructor would wait for ever for a thread that the exit has stopped."""
    for channel in _channels:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(channel))


def communicator_of(group: Any) -> Communicator:
    if group not in _communicators:
        channel = Channel(group.get_group_store(), "relight", group.rank(), group.size())
        _communicators[group] = Communicator.over(channel, group.rank(), group.size())
    return _communicators[group]


def _tensor(memory: Any, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    return torch.frombuffer(memory, dtype=dtype)


class Channel:
    """A gloo group of our own: the user's may be NCCL's, and their messages must not meet ours."""

    def __init__(self, store: Any, name: str, rank: int, size: int) -> None:
        self.store = dist.PrefixStore(name, store)  # type: ignore[attr-defined]
        self.rank, self.size = rank, size
        self._idle: list[BackgroundChannel] = []
        self._made = 0
        self._group: Any = None
        self._recent: deque[Any] = deque(maxlen=8)
        _channels.add(self)

    @property
    def group(self) -> Any:
        return self._group or self.connect()._group

    def connect(self) -> "Channel":
        """Collective, so it is put off until a call that is."""
        # Not by `new_group`, whose names depend on which other groups a process has made.
        self._group = dist.ProcessGroupGloo(self.store, self.rank, self.size, _TIMEOUT)
        return self

    def _kept(self, work: Any) -> Any:
        """Gloo's thread lets go of it only after `wait` has returned. As its last holder it would
        need the GIL to free the tensors, which it cannot get once the interpreter is exiting.
        """
        self._recent.append(work)
        return work

    def broadcast(self, memory: Any, root: int) -> None:
        self._kept(self.group.broadcast(_tensor(memory), root)).wait()

    def all_reduce(self, memory: Any, reduction: str) -> None:
        operations = dist.ReduceOp
        operation = {"max": operations.MAX, "sum": operations.SUM, "or": operations.BOR}
        numbers = _tensor(memory, torch.int64)
        # With the sign flipped, signed numbers are ordered as the unsigned ones are.
        flip = _SIGN if reduction == "max" else 0
        numbers.bitwise_xor_(flip)
        self._kept(self.group.allreduce(numbers, operation.get(reduction, operations.BXOR))).wait()
        numbers.bitwise_xor_(flip)

    def send_receive(self, sends: Messages, receives: Messages) -> None:
        own = defaultdict(list)
        works = []
        for post, messages in ((self.group.recv, receives), (self.group.send, sends)):
            tags: Counter[int] = Counter()
            for peer, memory in messages:
                if peer == self.rank:
                    own[tags[peer]].append(memory)
                else:
                    works.append(post([_tensor(memory)], peer, tags[peer]))
                tags[peer] += 1
        for target, source in own.values():
            target[:] = source
        for work in works:
            work.wait()

    def start_maximum(self, numbers: list[int]) -> Callable[[], list[int]]:
        tensor = torch.from_numpy(array := np.array(numbers, np.int64))
        work = self._kept(self.group.allreduce(tensor, dist.ReduceOp.MAX))
        return lambda: work.wait() and array.tolist()

    def for_background(self) -> "BackgroundChannel":
        if self._idle:
            return self._idle.pop()
        self._made += 1
        channel = Channel(self.store, f"background {self._made}", self.rank, self.size)
        return BackgroundChannel(channel.connect(), self._idle)


class BackgroundChannel:
    """Gloo's calls cannot be given up, so a thread makes them, on copies of the bytes.

    Each method returns a function that waits for a moment, and says whether the call is done.
    """

    allows_threads = True

    def __init__(self, channel: Channel, idle: list["BackgroundChannel"]) -> None:
        self._channel, self._idle = channel, idle
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="relight", daemon=True).start()

    def broadcast(self, memory: memoryview, root: int) -> Callable[[], bool]:
        return self._on_copy(self._channel.broadcast, memory, root)

    def all_reduce(self, memory: memoryview, reduction: str) -> Callable[[], bool]:
        return self._on_copy(self._channel.all_reduce, memory, reduction)

    def send_receive(self, sends: Messages, receives: Messages) -> Callable[[], bool]:
        sent = [(peer, memoryview(bytearray(memory))) for peer, memory in sends]
        received = [(peer, memoryview(bytearray(len(memory)))) for peer, memory in receives]
        copies = [(to[1], copy[1]) for to, copy in zip(receives, received, strict=True)]
        return self._start(lambda: self._channel.send_receive(sent, received), copies)

    def close(self) -> None:
        self._idle.append(self)

    def _on_copy(self, call: Any, memory: memoryview, *arguments: object) -> Callable[[], bool]:
        copy = memoryview(bytearray(memory))
        return self._start(lambda: call(copy, *arguments), [(memory, copy)])

    def _start(
        self, call: Callable[[], None], copies: list[tuple[memoryview, memoryview]]
    ) -> Callable[[], bool]:
        done, errors = threading.Event(), []

        def job() -> None:
            try:
                call()
            except Exception as error:
                errors.append(error)
            done.set()

        def is_done() -> bool:
            if not done.wait(0.05):
                return False
            if errors:
                raise errors[0]
            for memory, copy in copies:
                memory[:] = copy
            return True

        self._jobs.put(job)
        return is_done

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
