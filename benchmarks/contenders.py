"""The contenders that the toolchain has, each at its best settings."""

from pathlib import Path

import safetensors.torch
import torch
from torch.distributed.checkpoint import default_planner, filesystem, hf_storage, staging
from torch.distributed.checkpoint.state_dict_loader import load as dcp_load
from torch.distributed.checkpoint.state_dict_saver import async_save
from torch.distributed.checkpoint.state_dict_saver import save as dcp_save
from torch.distributed.device_mesh import init_device_mesh

from states import RANK, RANKS, Contender, Specs, State, as_dtensors, offset_of, random_state, sync


class Dcp(Contender):
    """torch.distributed.checkpoint on DTensors. ShardedTensor was no faster."""

    def __init__(self, name: str, specs: Specs, directory: Path, device: str) -> None:
        self.native, self.specs, self.directory = name == "dcp-native", specs, str(directory)
        self.mesh = init_device_mesh(device, (RANKS,))
        self.state = random_state(specs, like_dtensor=True, device=device)
        self.sharded = as_dtensors(self.state, specs, self.mesh)
        # Cached plans are keyed by the planner's class name, and the formats cannot share them.
        planner = type(name, (default_planner.DefaultSavePlanner,), {})
        # The state is flat already, which spares the planners two walks over it.
        self.flat = {"flatten_state_dict": False, "flatten_sharded_tensors": False}
        self.planner = planner(enable_plan_caching=True, **self.flat)
        self.stager = staging.BlockingAsyncStager(cache_staged_state_dict=True)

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
            self.stager.state_dict_cache = as_dtensors(area, self.specs, self.mesh)
        writer, stager = self.writer(), self.stager
        return async_save(
            self.sharded, storage_writer=writer, planner=self.planner, async_stager=stager
        )

    def load(self) -> None:
        kind = filesystem.FileSystemReader if self.native else hf_storage.HuggingFaceStorageReader
        planner = default_planner.DefaultLoadPlanner(**self.flat)
        # Each rank can plan its own reads: no_dist spares it the exchange of plans.
        dcp_load(self.sharded, storage_reader=kind(self.directory), planner=planner, no_dist=True)


class FilePerRank(Contender):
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
        sync(path)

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


class FromPython(Contender):
    """Relight itself, on its own shards or on DTensors."""

    def __init__(self, name: str, specs: Specs, directory: Path, device: str) -> None:
        import relight  # only here, so that the peers run without it

        self.relight, self.path = relight, directory / "state.h5"
        on_dtensors = name == "python-dtensor"
        self.state = random_state(specs, like_dtensor=on_dtensors, device=device)
        if on_dtensors:
            shards = as_dtensors(self.state, specs, init_device_mesh(device, (RANKS,)))
        else:
            shards = self.state | {
                spec["name"]: relight.Shard(
                    self.state[spec["name"]], spec["shape"], offset_of(spec)
                )
                for spec in specs
                if spec["split"] is not None
            }
        self.tracked = {"state": shards}

    def save(self) -> None:
        self.relight.save(self.path, self.tracked)

    def start_save(self) -> object:
        return self.relight.save_async(self.path, self.tracked)

    def load(self) -> None:
        self.relight.load(self.path, self.tracked)
