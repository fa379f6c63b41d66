"""Times one round of Relight's peers at their best settings, or of its own Python package.

Launch it with mpirun. On several nodes, set GLOO_SOCKET_IFNAME.
"""

import argparse
import contextlib
import gc
import importlib
import json
import os
import shutil
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import torch
import torch.distributed as dist

from free_memory import touched_memory
from states import LOCAL_RANK, RANK, RANKS, Contender, Specs, bytes_of, checksums

CASES = ["save", "cold_load", "warm_load", "stall", "overlapped_stall"]
# A module is imported only when its turn comes, since no one Python can import them all.
CONTENDERS = {
    "dcp-native": "contenders.Dcp",
    "dcp-safetensors": "contenders.Dcp",
    "torch.save": "contenders.FilePerRank",
    "safetensors": "contenders.FilePerRank",
    "python": "contenders.FromPython",
    "python-dtensor": "contenders.FromPython",
    "adios2": "peer_adios2.Adios2",
    "torch_checkpointing-torch": "peer_torch_checkpointing.TorchCheckpointing",
    "torch_checkpointing-safetensors": "peer_torch_checkpointing.TorchCheckpointing",
}
# While a save overlaps it, a sleep plays the step. It is as long as in relight-bench.
STEP_SECONDS_PER_BYTE = 1 / 1.5e9


def timed(
    action: Callable[[], object],
    meanwhile: Callable[[], None] = lambda: None,
    cached_bytes: int = 0,
) -> float:
    """The slowest rank's seconds. A background save that `action` returns is finished untimed."""
    gc.collect()
    gc.freeze()  # so that no collection during the action walks the long-lived objects
    with touched_memory(cached_bytes):
        dist.barrier()
    dist.barrier()
    start = time.perf_counter()
    result = action()
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.current_stream().synchronize()
    seconds = torch.tensor(time.perf_counter() - start, dtype=torch.float64)
    gc.unfreeze()
    meanwhile()
    if isinstance(result, Future):
        result.result()
    elif hasattr(result, "wait"):
        result.wait()
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def create(name: str, specs: Specs, directory: Path, device: str) -> Contender:
    module, kind = CONTENDERS[name].split(".")
    peer: Contender = getattr(importlib.import_module(module), kind)(name, specs, directory, device)
    return peer


def measure(name: str, peer: Contender, directory: Path, cases: list[str]) -> dict[str, float]:
    expected = checksums(peer.state)
    size = sum(tensor.nbytes for tensor in peer.state.values())

    def save(action: Callable[[], object], meanwhile: Callable[[], None] = lambda: None) -> float:
        if RANK == 0:
            shutil.rmtree(directory)
            directory.mkdir()
            os.sync()
        return timed(action, meanwhile, size)

    def spoil() -> None:
        for tensor in reversed(peer.state.values()):
            bytes_of(tensor)[-1:].bitwise_not_()

    def load(cold: bool) -> float:
        for tensor in peer.state.values():
            bytes_of(tensor).zero_()
        for path in filter(Path.is_file, directory.rglob("*")) if LOCAL_RANK == 0 else ():
            with path.open("rb") as file:
                if cold:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                while not cold and file.read(1 << 20):  # a cold load may have bypassed the cache
                    pass
        seconds = timed(peer.load, cached_bytes=size if cold else 0)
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
    # Before the background saves, so that every contender loads what its timed save wrote.
    times |= {case: load(case == "cold_load") for case in cases if case.endswith("_load")}
    if not hasattr(peer, "start_save"):
        return times
    stalls = {"stall": (peer.start_save, 0.0)}
    if hasattr(peer, "start_overlapped") and hasattr(peer, "fence"):
        own_bytes = torch.tensor(size)
        dist.all_reduce(own_bytes, dist.ReduceOp.MAX)
        step = own_bytes.item() * STEP_SECONDS_PER_BYTE

        def around_a_step() -> object:
            pending = peer.start_overlapped()
            time.sleep(step)
            peer.fence()
            return pending

        stalls["overlapped_stall"] = (around_a_step, step)
    if wanted := [case for case in stalls if case in cases]:
        save(peer.start_save)  # allocates the staging area
    for case in wanted:
        action, slept = stalls[case]
        times[case] = save(action, spoil) - slept
        load(cold=False)  # a stall counts only if the tensors were free to change after it
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=Path, required=True, help="a JSON list of tensors")
    parser.add_argument("--dir", type=Path, required=True, help="a directory on the disk to time")
    parser.add_argument("--peers", required=True, help=",".join(CONTENDERS))
    parser.add_argument("--cases", default=",".join(CASES), help=",".join(CASES))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--json", type=Path, required=True, help="where the results go")
    args = parser.parse_args()
    peers, cases = args.peers.split(","), args.cases.split(",")
    if unknown := (set(peers) - set(CONTENDERS)) | (set(cases) - set(CASES)):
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
        for name in peers:
            with contextlib.closing(create(name, specs, data, args.device)) as peer:
                times = measure(name, peer, data, cases)
            del peer  # else two states would be in memory at once
            results += [{"contender": name, "case": c, "seconds": [s]} for c, s in times.items()]
    finally:
        shutil.rmtree(work, ignore_errors=True)
    dist.barrier()  # the store's file must be gone before any rank's store tries to close it
    dist.destroy_process_group()
    if RANK == 0:
        args.json.write_text(json.dumps({"results": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
