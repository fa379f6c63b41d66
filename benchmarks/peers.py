"""Times one round of Relight's peers at their best settings, or of its own Python package.

Launch it with mpirun. On several nodes, set GLOO_SOCKET_IFNAME.
"""

import argparse
import gc
import json
import os
import shutil
import time
import warnings
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
from torch.distributed.checkpoint import default_planner, filesystem, hf_storage, staging
from torch.distributed.checkpoint.state_dict_loader import load as dcp_load
from torch.distributed.checkpoint.state_dict_saver import async_save
from torch.distributed.checkpoint.state_dict_saver import save as dcp_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
RANKS = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
LOCAL_RANK = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", 0))
CASES = ["save", "cold_load", "warm_load", "stall"]
# DCP's own format saves large tensors faster, and its safetensors format wins the rest. So "dcp"
# times both and reports the better of each case; the two longer names time one format alone.
PEERS = ["dcp", "dcp-native", "dcp-safetensors", "torch.save", "safetensors", "python"]

Specs = list[dict[str, Any]]
State = dict[str, torch.Tensor]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(tensor.numel()).view(torch.uint8)


def random_state(specs: Specs, like_dtensor: bool, device: str) -> State:
    """This rank's pieces. DTensor cuts as torch.chunk does, leaving the last ranks short."""
    state = {}
    for index, spec in enumerate(specs):
        shape, split = list(spec["shape"]), spec["split"]
        if split is not None:
            size = shape[split]
            span = size + -size % RANKS if like_dtensor else size
            shape[split] = min(span * (RANK + 1) // RANKS, size) - min(span * RANK // RANKS, size)
        tensor = state[spec["name"]] = torch.empty(shape, dtype=getattr(torch, spec["dtype"]))
        generator = np.random.default_rng([index, 0 if split is None else RANK])
        limit = 2 if tensor.dtype == torch.bool else 256
        bytes_of(tensor).numpy()[:] = generator.integers(limit, size=tensor.nbytes, dtype=np.uint8)
    return {name: tensor.to(device) for name, tensor in state.items()}


def checksums(state: State) -> list[int]:
    return [zlib.crc32(bytes_of(tensor).cpu().numpy().data) for tensor in state.values()]


class Dcp:
    """torch.distributed.checkpoint on DTensors. ShardedTensor was no faster."""

    def __init__(self, name: str, specs: Specs, directory: Path, device: str) -> None:
        self.native, self.specs, self.directory = name == "dcp-native", specs, str(directory)
        self.mesh = init_device_mesh(device, (RANKS,))
        self.state = random_state(specs, like_dtensor=True, device=device)
        self.sharded = self.wrap(self.state)
        # Cached plans are keyed by the planner's class name, and the formats cannot share them.
        planner = type(name, (default_planner.DefaultSavePlanner,), {})
        # The state is flat already, which spares the planners two walks over it.
        self.flat = {"flatten_state_dict": False, "flatten_sharded_tensors": False}
        self.planner = planner(enable_plan_caching=True, **self.flat)
        self.stager = staging.BlockingAsyncStager(cache_staged_state_dict=True)

    def wrap(self, state: State) -> dict[str, Any]:
        sharded = dict(state)
        for spec in self.specs:
            if spec["split"] is not None:
                whole = torch.empty(spec["shape"], device="meta")
                piece, cut = state[spec["name"]], [Shard(spec["split"])]
                sharded[spec["name"]] = DTensor.from_local(
                    piece, self.mesh, cut, shape=whole.shape, stride=whole.stride()
                )
        return sharded

    def writer(self) -> filesystem.FileSystemWriter:
        # Both call fsync. Two or four threads a rank were no faster than one, with a core a rank.
        if self.native:
            return filesystem.FileSystemWriter(self.directory)
        return hf_storage.HuggingFaceStorageWriter(self.directory, save_distributed=True)

    def save(self) -> None:
        dcp_save(self.sharded, storage_writer=self.writer(), planner=self.planner)

    def start_save(self) -> object:
        """Returns once the tensors may change. DefaultStager blocked 2 to 9 times as long."""
        if self.stager.state_dict_cache is None and self.mesh.device_type == "cpu":
            # Left to itself the stager pins this memory, which needs an accelerator.
            area = {name: torch.zeros_like(tensor) for name, tensor in self.state.items()}
            self.stager.state_dict_cache = self.wrap(area)
        writer, stager = self.writer(), self.stager
        return async_save(
            self.sharded, storage_writer=writer, planner=self.planner, async_stager=stager
        )

    def load(self) -> None:
        kind = filesystem.FileSystemReader if self.native else hf_storage.HuggingFaceStorageReader
        planner = default_planner.DefaultLoadPlanner(**self.flat)
        # Each rank can plan its own reads: no_dist spares it the exchange of plans.
        dcp_load(self.sharded, storage_reader=kind(self.directory), planner=planner, no_dist=True)


class FilePerRank:
    """torch.save or safetensors. Replicated tensors are dealt out, to be written only once."""

    def __init__(self, name: str, specs: Specs, directory: Path, device: str) -> None:
        self.pickled, self.directory = name == "torch.save", directory
        self.state = random_state(specs, like_dtensor=False, device=device)
        self.files: list[State] = [{} for _ in range(RANKS)]
        dealt_bytes = [0] * RANKS
        for spec in specs:
            tensor, owner = self.state[spec["name"]], RANK
            if spec["split"] is None:
                owner = dealt_bytes.index(min(dealt_bytes))
                dealt_bytes[owner] += tensor.nbytes
            self.files[owner][spec["name"]] = tensor

    def save(self) -> None:
        path = self.directory / str(RANK)
        (torch.save if self.pickled else safetensors.torch.save_file)(self.files[RANK], path)
        with path.open("rb") as file:
            os.fsync(file.fileno())

    def load(self) -> None:
        for owner, targets in enumerate(self.files):
            if not targets:
                continue
            path = self.directory / str(owner)
            # Both map the file, so each byte is copied once. weights_only would unpickle in Python.
            if self.pickled:
                saved = torch.load(path, mmap=True, weights_only=False)
                for name, target in targets.items():
                    target.copy_(saved[name])
                continue
            with safetensors.safe_open(path, "pt") as file:
                for name in file.offset_keys():  # in the file's order, for read-ahead
                    if name in targets:
                        targets[name].copy_(file.get_tensor(name))


class FromPython:
    """Relight itself."""

    def __init__(self, name: str, specs: Specs, directory: Path, device: str) -> None:
        import relight  # only here, so that the peers run without it

        self.relight, self.path = relight, directory / "state.h5"
        self.state = random_state(specs, like_dtensor=False, device=device)
        shards: dict[str, object] = dict(self.state)
        for spec in specs:
            if spec["split"] is not None:
                offset = [0] * len(spec["shape"])
                offset[spec["split"]] = spec["shape"][spec["split"]] * RANK // RANKS
                shards[spec["name"]] = relight.Shard(
                    self.state[spec["name"]], spec["shape"], offset
                )
        self.tracked = {"state": shards}

    def save(self) -> None:
        self.relight.save(self.path, self.tracked)

    def start_save(self) -> object:
        return self.relight.save_async(self.path, self.tracked)

    def load(self) -> None:
        self.relight.load(self.path, self.tracked)


def timed(action: Callable[[], object]) -> float:
    """The slowest rank's seconds. A background save that `action` returns is finished untimed."""
    gc.collect()
    gc.freeze()  # so that no collection during the action walks the long-lived objects
    dist.barrier()
    start = time.perf_counter()
    result = action()
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.current_stream().synchronize()
    seconds = torch.tensor(time.perf_counter() - start, dtype=torch.float64)
    gc.unfreeze()
    if isinstance(result, Future):
        result.result()
    elif hasattr(result, "wait"):
        result.wait()
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def measure(
    name: str, specs: Specs, directory: Path, cases: list[str], device: str
) -> dict[str, float]:
    kind = FromPython if name == "python" else Dcp if name.startswith("dcp") else FilePerRank
    peer = kind(name, specs, directory, device)
    expected = checksums(peer.state)

    def save(action: Callable[[], object]) -> float:
        if RANK == 0:
            shutil.rmtree(directory)
            directory.mkdir()
            os.sync()
        return timed(action)

    def load(cold: bool) -> float:
        for tensor in peer.state.values():
            bytes_of(tensor).zero_()
        for path in directory.iterdir() if LOCAL_RANK == 0 else ():
            with path.open("rb") as file:
                if cold:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                while not cold and file.read(1 << 20):  # a cold load may have bypassed the cache
                    pass
        seconds = timed(peer.load)
        gc.collect()  # a mapping that lingered would keep its pages in the cache
        wrong = torch.tensor(int(checksums(peer.state) != expected))
        dist.all_reduce(wrong)
        if wrong:
            raise SystemExit(f"{name} loaded other data than it saved.")
        return seconds

    times = {}
    save(peer.save)  # the warm-up
    if "save" in cases:
        times["save"] = save(peer.save)
    if "stall" in cases and isinstance(peer, Dcp | FromPython):
        save(peer.start_save)  # allocates the staging area
        times["stall"] = save(peer.start_save)
    return times | {case: load(case == "cold_load") for case in cases if case.endswith("_load")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=Path, required=True, help="a JSON list of tensors")
    parser.add_argument("--dir", type=Path, required=True, help="a directory on the disk to time")
    parser.add_argument("--peers", default="dcp,torch.save,safetensors", help=",".join(PEERS))
    parser.add_argument("--cases", default=",".join(CASES), help=",".join(CASES))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--json", type=Path, required=True, help="where the results go")
    args = parser.parse_args()
    peers, cases = args.peers.split(","), args.cases.split(",")
    if unknown := (set(peers) - set(PEERS)) | (set(cases) - set(CASES)):
        parser.error(f"no such peer or case: {', '.join(sorted(unknown))}")
    if args.device == "cuda":
        torch.cuda.set_device(LOCAL_RANK % torch.cuda.device_count())
    specs = json.loads(args.tensors.read_text())

    torch.serialization.set_crc32_options(False)  # DCP's too; torch.load never checks them
    warnings.filterwarnings("ignore", "torch.distributed is disabled")  # said for no_dist
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    work = args.dir / f"peers-{os.environ.get('PMIX_NAMESPACE', os.getppid())}"
    data = work / "data"
    data.mkdir(parents=True, exist_ok=True)
    try:
        dist.init_process_group(
            "gloo", f"file://{work.resolve()}/store", rank=RANK, world_size=RANKS
        )
        results = []
        for peer in peers:
            best = measure(
                "dcp-safetensors" if peer == "dcp" else peer, specs, data, cases, args.device
            )
            # The stall is a copy in memory, the same for both formats.
            if peer == "dcp" and (on_disk := [case for case in cases if case != "stall"]):
                native = measure("dcp-native", specs, data, on_disk, args.device)
                best |= {case: min(best[case], native[case]) for case in on_disk}
            results += [{"contender": peer, "case": c, "seconds": [s]} for c, s in best.items()]
    finally:
        shutil.rmtree(work, ignore_errors=True)
    dist.barrier()  # the store's file must be gone before any rank's store tries to close it
    dist.destroy_process_group()
    if RANK == 0:
        args.json.write_text(json.dumps({"results": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
