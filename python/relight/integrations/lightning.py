"""A callback that saves and resumes Lightning's `fit`, bit for bit.

Lightning has no public hook between two steps, nor one that can go on in mid-epoch. So for the time
of a `fit`, a few methods of its loops are wrapped.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import lightning.pytorch as pl

from .._adapters.torch import module_attributes
from .._data.loader import resumable
from .._errors import UsageError
from .._run.options import Path
from .._run.reports import ResumeReport
from .._run.run import Run
from ._common import Record, as_tracked, require_hooks, track_each, unknown_version
from ._lightning_state import RankState, TrainerState

_TESTED = "2.6.6"
_HOOKS = [
    *("_signal_connector.register_signal_handlers", "_logger_connector._callback_metrics"),
    *("fit_loop._load_combined_loader_states", "fit_loop._combined_loader"),
    *("fit_loop._data_fetcher", "fit_loop.on_iteration_done", "fit_loop.on_run_start"),
    *("fit_loop.on_advance_start", "fit_loop.on_advance_end", "fit_loop.epoch_loop.reset"),
    "fit_loop.epoch_loop.on_run_start data_fetcher",
    "fit_loop.epoch_loop.on_advance_end data_fetcher",
    "fit_loop.epoch_loop._results.update_metrics key",
    "fit_loop.epoch_loop._num_ready_batches_reached",
]
Call = Callable[..., Any]

module_attributes.OF_FRAMEWORKS.update(["_trainer", "_current_fx_name", "_metric_attributes"])


class Checkpoint(pl.Callback):
    """Takes the arguments of `Run`, and in `resume_options` those of `Run.resume`.

    `fit` goes on from the newest checkpoint in the directory, if there is one. A step is one of the
    optimizer. After a preemption, `fit` raises `SystemExit(75)`. With `keep.metric`, which names a
    logged metric, each step that improves on it is saved.
    """

    resume_report: ResumeReport | None = None

    def __init__(
        self,
        directory: Path | None,
        *,
        resume_options: Mapping[str, Any] | None = None,
        **run_options: Any,
    ) -> None:
        self._metric = getattr(run_options.get("keep"), "metric", "")
        defaults = {"directory": directory, "save_on_improvement": bool(self._metric)}
        self._run_options: dict[str, Any] = defaults | run_options
        self._resume_options = resume_options or {}
        self._fit: _Fit | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._fit = _Fit(trainer, self)

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        if self._fit and not self._fit.is_in_step_with_trainer():
            raise unknown_version("its loops have not called Relight", "lightning", _TESTED)

    def on_validation_end(self, *_: Any) -> None:
        if self._fit:
            self._fit.has_validated = True

    def on_train_end(self, *_: Any) -> None:
        if self._fit:
            self._fit.run.finish()

    def teardown(self, trainer: Any, pl_module: Any, stage: object) -> None:
        fit, self._fit = self._fit, None
        if fit:
            fit.closing.close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, None)


def _require_supported(trainer: Any) -> None:
    require_hooks(trainer, _HOOKS, "lightning", _TESTED)
    strategies = pl.strategies
    if isinstance(trainer.strategy, strategies.FSDPStrategy | strategies.DeepSpeedStrategy):
        raise UsageError("Relight saves sharded models under ModelParallelStrategy only")
    if trainer.reload_dataloaders_every_n_epochs:
        raise UsageError("Relight cannot resume with reload_dataloaders_every_n_epochs")
    if sum(isinstance(one, Checkpoint) for one in trainer.callbacks) > 1:
        raise UsageError("a Trainer takes one of Relight's Checkpoint callbacks")


class _Fit:
    def __init__(self, trainer: Any, owner: Checkpoint) -> None:
        _require_supported(trainer)
        self._trainer, self._owner, self._loop = trainer, owner, trainer.fit_loop
        self.closing = contextlib.ExitStack()
        self.run = Run(**owner._run_options)
        self.closing.callback(self.run.close)
        self.has_validated = False
        self._ended_at: int | None = None
        """The trainer's step when the run's last one ended. None until the resume."""
        self._reported: dict[str, Any] = {}
        self._is_continuing = False
        self._own = RankState(trainer)
        epoch_loop = self._loop.epoch_loop
        # Its handlers would end the job unsaved, and requeue it themselves.
        self._wrap(trainer._signal_connector, "register_signal_handlers", lambda _: None)
        self._wrap(self._loop, "_load_combined_loader_states", self._wrap_loaders)
        self._wrap(self._loop, "on_run_start", self._resume)
        self._wrap(self._loop, "on_advance_start", self._begin_epoch)
        self._wrap(epoch_loop, "reset", lambda reset: self._is_continuing or reset())
        self._wrap(epoch_loop, "on_run_start", self._begin_batches)
        self._wrap(epoch_loop, "on_advance_end", self._end_batch)
        self._wrap(self._loop, "on_advance_end", self._end_epoch)
        self._wrap(epoch_loop._results, "update_metrics", self._own.update_metrics)

    def _wrap(self, holder: object, name: str, around: Call) -> None:
        setattr(holder, name, functools.partial(around, getattr(holder, name)))
        self.closing.callback(delattr, holder, name)

    def is_in_step_with_trainer(self) -> bool:
        return bool(self._ended_at == self._trainer.global_step)

    def _wrap_loaders(self, _: Call) -> None:
        combined = self._loop._combined_loader
        combined.flattened = list(map(resumable, combined.flattened))
        for loader in combined.flattened:
            self.closing.callback(loader._stop_workers)
        self._wrap(combined, "_state_dicts", lambda _: [])

    def _resume(self, start: Call) -> None:
        """After `on_train_start`, which so runs on the state that it had in the first job."""
        start()
        trainer, run = self._trainer, self.run
        if trainer.ckpt_path:
            raise UsageError("Relight resumes by itself, so call fit without ckpt_path")
        self._loaders, self._state = self._loop._combined_loader.flattened, TrainerState(trainer)
        run.track(model=as_tracked(trainer.strategy.model))
        track_each(run, "optimizer", trainer.optimizers)
        track_each(run, "scheduler", (one.scheduler for one in trainer.lr_scheduler_configs))
        track_each(run, "loader", self._loaders)
        run.track(trainer=self._state, metrics=Record(self._own.take, self._own.give))
        self._owner.resume_report = run.resume(**self._owner._resume_options)
        self._ended_at, self._is_continuing = trainer.global_step, self._state.is_mid_epoch
        self._reported = dict(trainer._logger_connector._callback_metrics)
        stoppers = trainer.early_stopping_callbacks
        trainer.should_stop |= any(one.wait_count >= one.patience > 0 for one in stoppers)

    def _begin_epoch(self, begin: Call) -> None:
        trainer = self._trainer
        if not self._is_continuing:
            begin()
        elif bar := trainer.progress_bar_callback:
            bar.on_train_epoch_start(trainer, trainer.lightning_module)

    def _begin_batches(self, begin: Call, fetcher: Any) -> None:
        if not self._is_continuing:
            begin(fetcher)
            return
        self._is_continuing, epoch_loop = False, self._loop.epoch_loop
        progress, length = epoch_loop.batch_progress.current, self._trainer.num_training_batches
        left = self._loaders[0]._batches_left()
        if self._state.epoch_length != length and left is not None:  # on other ranks, say
            progress.reset()
            progress.increment_by(max(length - left, 0))
        # Its iterators go on from the loaded place, and Lightning must not make new ones.
        epoch_loop.restarting = True
        fetcher.batches = self._own.ahead
        fetcher.fetched = len(fetcher.batches)
        begin(fetcher)
        epoch_loop.restarting = False
        fetcher.combined_loader._iterator._idx = progress.ready

    def _end_batch(self, end: Call, fetcher: Any) -> None:
        """An epoch's last step ends with the epoch, after its validation and its schedulers."""
        end(fetcher)
        epoch_loop = self._loop.epoch_loop
        if not epoch_loop._num_ready_batches_reached():
            self._end_step(is_mid_epoch=True, is_last=epoch_loop.done)

    def _end_epoch(self, end: Call) -> None:
        end()
        self._own.sums.clear()
        self._loop._combined_loader._iterator.reset()  # the loaders so learn that it has ended
        self.has_validated = True
        self._end_step(is_mid_epoch=False)

    def _end_step(self, is_mid_epoch: bool, is_last: bool = False) -> None:
        trainer = self._trainer
        if self.is_in_step_with_trainer():  # it only accumulates
            return
        self._ended_at, self._state.is_mid_epoch = trainer.global_step, is_mid_epoch
        self._report()
        if self.run.end_step(save=is_last).stop:
            status = self.run.finish()
            # Lightning kills all ranks if one that it has started itself exits with an error.
            environment = getattr(trainer.strategy, "cluster_environment", None)
            is_child = trainer.local_rank > 0 and isinstance(
                environment, pl.plugins.environments.LightningEnvironment
            )
            raise SystemExit(0 if is_child else status)

    def _report(self) -> None:
        """Lightning keeps a metric until it is logged again, and it belongs to one step only.

        Reading one waits for the GPU, so most are read only after a validation or an epoch.
        """
        metrics = self._trainer._logger_connector._callback_metrics
        for name, value in metrics.items():
            is_wanted = self.has_validated or name == self._owner._metric
            if is_wanted and value is not self._reported.get(name):
                self.run.report({name: value})
        self._reported, self.has_validated = dict(metrics), False
