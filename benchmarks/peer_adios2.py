"""ADIOS2's BP5 engine at its best settings. It computes no checksums.

The tensors are global arrays, so any ranks can load them. The calls go straight to the bindings,
without the Python classes around them.
"""

from pathlib import Path

import torch
from adios2.bindings import ADIOS, Mode
from mpi4py import MPI

from states import RANK, RANKS, Contender, Specs, offset_of, random_state, sync

WRITER = {
    # Each rank writes a file of its own. By default one rank a host writes for the others, through
    # shared memory. With an aggregator a rank, the four types of aggregation were equally fast.
    "AggregationType": "EveryoneWritesSerial",
    "NumAggregators": str(RANKS),
    "StatsLevel": "0",  # no pass over the data for its least and greatest values
    # Even small tensors are written from where they lie, which halves the CPU time for them. With
    # nothing buffered, BufferChunkSize has no say. DirectIO copies everything, and was slower.
    "MinDeferredSize": "0",
    "Profile": "Off",
}
# EndStep then copies the tensors, so they may change once it returns. Neither another
# BufferChunkSize, one large buffer nor synchronous puts shortened that.
BACKGROUND = WRITER | {"AsyncWrite": "On"}
# 0 shares a host's cores among its ranks. With a core a rank, 2 to 8 threads were slower.
READER = {"Threads": "0"}
# ADIOS2 lacks these types, so it gets the same bits as another.
STAND_INS = {torch.bool: torch.uint8, torch.bfloat16: torch.int16, torch.float16: torch.int16}


class Writer:
    """Its variables are defined once, for all saves."""

    def __init__(self, peer: "Adios2", name: str, parameters: dict[str, str]) -> None:
        self.path, self.io = peer.path, peer.adios.DeclareIO(name)
        self.io.SetEngine("BP5")
        self.io.SetParameters(parameters)
        self.puts = [
            (self.io.DefineVariable(spec["name"], array, shape, *box, True), array)
            for spec, array, shape, box in peer.pieces
            if spec["split"] is not None or RANK == 0
        ]

    def start(self) -> "Writer":
        self.engine = self.io.Open(str(self.path), Mode.Write)
        self.engine.BeginStep()
        for variable, array in self.puts:
            self.engine.Put(variable, array, Mode.Deferred)
        self.engine.EndStep()
        return self

    def wait(self) -> None:
        """BP5 syncs nothing. Rank 0 writes all of its metadata."""
        self.engine.Close()
        sync(self.path / f"data.{RANK}")
        for path in self.path.glob("*md.*") if RANK == 0 else ():
            sync(path)


class Adios2(Contender):
    def __init__(self, name: str, specs: Specs, directory: Path, device: str) -> None:
        if device != "cpu":
            raise SystemExit(f"{name} is timed with --device cpu only.")
        self.adios, self.path = ADIOS(MPI.COMM_WORLD), directory / "state.bp"
        self.state = random_state(specs, like_dtensor=False, device=device)
        self.pieces = []
        for spec in specs:
            tensor = torch.atleast_1d(self.state[spec["name"]])  # type: ignore[no-untyped-call]
            array = tensor.view(STAND_INS.get(tensor.dtype, tensor.dtype)).numpy()
            box = (offset_of(spec) or [0], array.shape)
            if array.size:
                self.pieces.append((spec, array, spec["shape"] or [1], box))
        self.blocking = Writer(self, "blocking", WRITER)
        self.background = Writer(self, "background", BACKGROUND)

    def save(self) -> None:
        self.blocking.start().wait()

    def start_save(self) -> object:
        return self.background.start()

    def load(self) -> None:
        io = self.adios.DeclareIO("reader")
        io.SetEngine("BP5")
        io.SetParameters(READER)
        engine = io.Open(str(self.path), Mode.ReadRandomAccess)
        for spec, array, _, box in self.pieces:
            variable = io.InquireVariable(spec["name"])
            variable.SetSelection(box)
            engine.Get(variable, array, Mode.Deferred)  # straight into the tensor
        engine.PerformGets()
        engine.Close()
        self.adios.RemoveIO("reader")
