"""PyTorch's torch_checkpointing at its best settings. It computes no checksums."""

import functools
import logging
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch_checkpointing import CheckpointManager, ItemSpec, checkpoint_layout, config
from torch_checkpointing.checkpoint_process import CheckpointProcessConfig
from torch_checkpointing.checkpoint_writer import CallbackArgs
from torch_checkpointing.default_resharder import DefaultResharder
from torch_checkpointing.metadata_manager import DefaultMetadataManager
from torch_checkpointing.metadata_serialization import METADATA_FILE_NAME
from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig

from states import RANK, RANKS, Contender, Specs, State, as_dtensors, random_state, sync

# A safetensors file passes whole through several buffers. Small ones come from malloc's free lists.
FILE_BYTES = 4 << 20


class Metadata(DefaultMetadataManager):
    """Its base gathers through CUDA alone, and leaves a second blocking save without metadata."""

    kept: Any = None

    def compute_metadata(self, checkpoint_info: Any) -> Any:
        self.kept = self.kept or super().compute_metadata(checkpoint_info)
        return self.kept

    def _all_gather_pickled_data(self, data: Any, process_group: Any = None) -> dict[int, Any]:
        everyone = [None] * RANKS
        dist.all_gather_object(everyone, data, process_group)
        return dict(enumerate(everyone))


class AlwaysReshard(DefaultResharder):
    """It reads tensor by tensor. The plain path first copies the whole file into new memory, which
    took three times as long.
    """

    def should_reshard(self, *metadata: Any) -> bool:
        return True


def sync_own_files(written: CallbackArgs) -> None:
    """The package syncs nothing. It calls this before its barrier and its rename."""
    directory = Path(written.path)
    for path in directory.glob(f"*.{RANK}"):
        sync(path)
    if RANK == 0 and (directory / METADATA_FILE_NAME).exists():
        sync(directory / METADATA_FILE_NAME)


def start_writer() -> None:
    torch.serialization.set_crc32_options(False)  # as in the ranks
    # It would warn at each save that this process has no process group.
    logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)


def in_small_files(state: State) -> dict[str, State]:
    files: dict[str, State] = {}
    offset = 0
    for name, tensor in state.items():
        files.setdefault(f"part{offset // FILE_BYTES}", {})[name] = tensor
        offset += tensor.nbytes
    return files


class TorchCheckpointing(Contender):
    """In PyTorch's format it saves DTensors and reshards them, which is best for large tensors.

    In safetensors it saves each rank's bare pieces, which only the same ranks can load. With many
    small tensors, DTensors took twice as long to save and six times as long to load.
    """

    def __init__(self, name: str, specs: Specs, directory: Path, device: str) -> None:
        # It warns each time that it falls back from O_DIRECT, or meets a replicated tensor.
        logging.getLogger("torch_checkpointing").setLevel(logging.ERROR)
        self.path, self.native = str(directory / "state"), name.endswith("-torch")
        self.state = random_state(specs, like_dtensor=True, device=device)
        if self.native:
            # More files, or two threads to write them, were no faster.
            mesh = init_device_mesh(device, (RANKS,))
            self.items = {"state": as_dtensors(self.state, specs, mesh)}
        else:
            self.items = in_small_files(self.state)
        self.managers: list[CheckpointManager] = []
        self.blocking = self.manager(config.SyncCheckpointSaverConfig())

    def spec(self, item: str) -> ItemSpec:
        layout = functools.partial(checkpoint_layout.LayoutInfo, f"{item}.{RANK}")
        if self.native:
            resharder = AlwaysReshard()
            return ItemSpec(
                layout=layout(checkpoint_layout.TorchSerialization()), resharder=resharder
            )
        return ItemSpec(layout=layout(checkpoint_layout.SafetensorsSerialization()))

    def manager(self, saver: config.CheckpointSaverConfig) -> CheckpointManager:
        settings = CheckpointManager.Config(
            items={item: self.spec(item) for item in self.items},
            save=saver,
            # Its direct writes are not aligned, so ext4 refuses them.
            storage_config=LocalFileSystemStorageConfig(use_direct_io=False),
            subprocess_init_fn=start_writer,
            pre_finalize_callback=sync_own_files,
        )
        with mock.patch("torch_checkpointing.checkpoint_manager.DefaultMetadataManager", Metadata):
            self.managers.append(settings.build())
        return self.managers[-1]

    @functools.cached_property
    def background(self) -> CheckpointManager:
        """A thread copies into shared memory, which is kept, and another process writes from it."""
        process = CheckpointProcessConfig(subprocess_init_timeout_secs=600)  # it imports PyTorch
        return self.manager(config.AsyncCheckpointSaverConfig(process_config=process))

    def save(self) -> None:
        self.blocking.save(self.path, self.items)

    def start_overlapped(self) -> Future[Any] | None:
        pending: Future[Any] | None = self.background.save(self.path, self.items)
        return pending

    def fence(self) -> None:
        with self.background.lock():
            pass

    def start_save(self) -> object:
        pending = self.start_overlapped()
        self.fence()
        return pending

    def load(self) -> None:
        self.blocking.load(self.path, self.items, strict=True)

    def close(self) -> None:
        for manager in self.managers:
            manager.close()
