"""Checkpoints of a training job's whole state, in one HDF5 file that resumes exactly."""

from . import _core
from ._checkpoint import PendingSave, load, save, save_async
from ._config import Config
from ._convert import convert
from ._data import DataLoader, Sampler
from ._errors import CallbackError, DamagedError, Error, IncompatibleError, IoError, UsageError
from ._options import Background, Every, Keep, Recovery, Signals, Tuning
from ._process import seed_all, set_log_handler
from ._reports import Best, LoadReport, ResumeReport, Saved, SaveReport, StepResult
from ._run import Run, catch_signals, find_checkpoint
from ._streams import StreamBatches, Streams
from ._world import rank, world_size
from ._wrappers import PerRank, Renamed, Shard

__version__ = _core.version

__all__ = [
    "Background",
    "Best",
    "CallbackError",
    "Config",
    "DamagedError",
    "DataLoader",
    "Error",
    "Every",
    "IncompatibleError",
    "IoError",
    "Keep",
    "LoadReport",
    "PendingSave",
    "PerRank",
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
    "Tuning",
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
