"""What saves and loads tell. All is the same on every rank, but for the times."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class SaveReport:
    path: Path
    io: str
    step: int
    file_bytes: int
    seconds: float
    stall_seconds: float
    """How long the caller was held up: all the time, unless it was a background save."""
    phase_seconds: dict[str, float]
    finite: bool
    differing: list[str]
    """Entries that were not the same on all ranks, and are stored per rank as well."""


@dataclass(frozen=True, kw_only=True)
class LoadReport:
    path: Path
    io: str
    step: int
    saved_world_size: int
    seconds: float
    phase_seconds: dict[str, float]
    restored: list[str]
    remapped: list[str]
    missing: list[str]
    unused: list[str]
    generators: list[str]
    inexact_because: list[str]
    """Why the run will not go on exactly as the saved one would have."""
    overwritten_settings: list[str] = field(default_factory=list)
    """What the program was launched with anew, and the load has set back."""
    excluded: list[str] = field(default_factory=list)
    """The entries that `exclude` has left out."""
    converted: list[str] = field(default_factory=list)
    """Tensors that had another type in the file."""

    @property
    def exact(self) -> bool:
        return not self.inexact_because


@dataclass(frozen=True, kw_only=True)
class ResumeReport:
    resumed: bool
    step: int
    load: LoadReport | None
    """Of the checkpoint, or of the initial weights."""
    skipped: list[str]
    """Why each damaged checkpoint or local copy was passed over."""
    changed_config: list[str]
    local: bool = False
    """A local copy was loaded. The load's path then names no file."""


@dataclass(frozen=True, kw_only=True)
class RankedCheckpoint:
    step: int
    metric: float
    path: Path


@dataclass(frozen=True, kw_only=True)
class Saved:
    file: SaveReport
    permanent: bool
    best: RankedCheckpoint | None


@dataclass(frozen=True, kw_only=True)
class StepResult:
    stop: bool
    """Leave the loop and call `finish`."""
    saved: Saved | None
    """The latest save that has become durable. A background save is of an earlier step."""


def with_path(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"path": Path(os.fsdecode(fields["path"]))}


def saved_from(fields: dict[str, Any] | None) -> Saved | None:
    if fields is None:
        return None
    best = fields["best"] and RankedCheckpoint(**with_path(fields["best"]))
    return Saved(
        file=SaveReport(**with_path(fields["file"])), permanent=fields["permanent"], best=best
    )


def resume_report_from(fields: dict[str, Any]) -> ResumeReport:
    load: Any = fields["load"] and LoadReport(**with_path(fields["load"]))
    return ResumeReport(**fields | {"load": load})
