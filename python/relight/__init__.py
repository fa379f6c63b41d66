"""Checkpoints of a training job's whole state, in one HDF5 file that resumes exactly."""

from . import _core, integrations
from ._data.loader import DataLoader, resumable
from ._data.sampler import Sampler
from ._data.streams import StreamBatches, Streams
from ._errors import CallbackError, DamagedError, Error, IncompatibleError, IoError, UsageError
from ._launch.world import rank, world_size
from ._read.file import CheckpointFile
from ._read.file import open as open
from ._read.tensor import LazyTensor
from ._run.checkpoint import PendingSave, load, save, save_async
from ._run.config import Config
from ._run.convert import convert
from ._run.export import export
from ._run.options import Background, Interval, IoTuning, Keep, Local, Recovery, Signals
from ._run.process import seed_all, set_log_handler
from ._run.reports import LoadReport, RankedCheckpoint, ResumeReport, Saved, SaveReport, StepResult
from ._run.run import Run, catch_signals, find_checkpoint
from ._run.trainable import Trainable
from ._state.registry import register_adapter
from ._state.wrappers import PerRank, Renamed, Shard

__version__ = _core.version

# Without `open`, which a star would put in the place of Python's own.
__all__ = [
    "Background",
    "CallbackError",
    "CheckpointFile",
    "Config",
    "DamagedError",
    "DataLoader",
    "Error",
    "IncompatibleError",
    "Interval",
    "IoError",
    "IoTuning",
    "Keep",
    "LazyTensor",
    "LoadReport",
    "Local",
    "PendingSave",
    "PerRank",
    "RankedCheckpoint",
    "Recovery",
    "Renamed",
    "ResumeReport",
    "Run",
    "Sampler",
    "SaveReport",
    "Saved",
    "Shard",
    "Signals",
    "StepResult",
    "StreamBatches",
    "Streams",
    "Trainable",
    "UsageError",
    "catch_signals",
    "convert",
    "export",
    "find_checkpoint",
    "integrations",
    "load",
    "rank",
    "register_adapter",
    "resumable",
    "save",
    "save_async",
    "seed_all",
    "set_log_handler",
    "world_size",
]
