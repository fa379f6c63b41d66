"""Checkpoints of a training job's whole state, in one HDF5 file that resumes exactly."""

from . import _core
from ._checkpoint import PendingSave, load, save, save_async
from ._config import Config
from ._convert import convert
from ._data import DataLoader, Sampler
from ._errors import CallbackError, DamagedError, Error, IncompatibleError, IoError, UsageError
from ._options import Background, Interval, IoTuning, Keep, Recovery, Signals
from ._process import seed_all, set_log_handler
from ._reports import LoadReport, RankedCheckpoint, ResumeReport, Saved, SaveReport, StepResult
from ._run import Run, catch_signals, find_checkpoint
from ._streams import StreamBatches, Streams
from ._world import rank, world_size
from ._wrappers import PerRank, Renamed, Shard

__version__ = _core.version

__all__ = [
    "Background",
    "CallbackError",
    "Config",
    "DamagedError",
    "DataLoader",
    "Error",
    "IncompatibleError",
    "Interval",
    "IoError",
    "IoTuning",
    "Keep",
    "LoadReport",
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
    "UsageError",
    "catch_signals",
    "convert",
    "find_checkpoint",
    "load",
    "rank",
    "save",
    "save_async",
    "seed_all",
    "set_log_handler",
    "world_size",
]
