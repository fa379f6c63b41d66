"""Hugging Face's `Trainer`, with Relight's checkpoints in the place of its own."""

import contextlib
import copy
import os
from collections.abc import Callable, Mapping
from typing import Any

import transformers
from transformers.trainer_callback import ExportableState

from .._data.loader import resumable
from .._errors import Error, UsageError
from .._run.checkpoint import load
from .._run.options import Keep
from .._run.reports import ResumeReport
from .._run.run import Run, find_checkpoint
from ._common import (
    Record,
    as_tracked,
    innermost,
    require_hooks,
    require_supported_accelerator,
    track_each,
    unknown_version,
)

_TESTED = "5.27.1"
_HOOKS = [
    "_init_training_state max_steps num_update_steps_per_epoch num_train_epochs trial",
    "_prepare_for_training max_steps train_dataloader resume_from_checkpoint",
    "_run_epoch epoch resume_from_checkpoint epochs_trained steps_trained_in_current_epoch",
    *("_maybe_log_save_evaluate", "_save_checkpoint", "_determine_best_metric metrics"),
    *("_load_rng_state", "get_resumed_dataloader", "_finalize_training", "_get_output_dir"),
]
_PROGRESS = ("epoch", "global_step", "num_input_tokens_seen", "best_metric", "best_global_step")
_LOGGING = ("_tr_loss", "_globalstep_last_logged")


class TrainerMixin:
    """Put it first among the bases: `class Mine(TrainerMixin, SFTTrainer)`.

    `train()` goes on from the newest checkpoint in `output_dir`, if there is one. After a
    preemption it raises `SystemExit(75)`. `run_options` are `Run`'s, beyond those that follow
    from the `TrainingArguments`, and `resume_options` are `Run.resume`'s.
    """

    resume_report: ResumeReport | None = None

    def __init__(
        self,
        *arguments: Any,
        run_options: Mapping[str, Any] | None = None,
        resume_options: Mapping[str, Any] | None = None,
        **named: Any,
    ) -> None:
        require_hooks(transformers.Trainer, _HOOKS, "transformers", _TESTED)
        self._relight_options = dict(run_options or {}), dict(resume_options or {})
        self._relight: _Training | None = None
        super().__init__(*arguments, **named)

    def train(self: Any, resume_from_checkpoint: Any = None, *more: Any, **named: Any) -> Any:
        base: Any = super()
        if self.args.save_strategy == "no" and not resume_from_checkpoint:
            return base.train(None, *more, **named)
        self._relight = training = _Training(self, base, resume_from_checkpoint)
        self.callback_handler.callbacks.insert(0, training)
        try:
            return base.train(None, *more, **named)
        finally:
            self.callback_handler.callbacks.remove(training)
            training.close()
            self._relight = None

    def _hook(self, name: str) -> Callable[..., Any]:
        """That of the training under way, which calls the base's, or else the base's alone."""
        return getattr(self._relight or super(), name)  # type: ignore[no-any-return]

    def get_train_dataloader(self) -> Any:
        return self._hook("get_train_dataloader")()

    def get_resumed_dataloader(self, *given: Any, **named: Any) -> Any:
        return self._hook("get_resumed_dataloader")(*given, **named)

    def _init_training_state(self, *given: Any, **named: Any) -> Any:
        return self._hook("_init_training_state")(*given, **named)

    def _prepare_for_training(self, *given: Any, **named: Any) -> Any:
        return self._hook("_prepare_for_training")(*given, **named)

    def _run_epoch(self, **named: Any) -> Any:
        return self._hook("_run_epoch")(**named)

    def _load_rng_state(self, *given: Any, **named: Any) -> Any:
        return self._hook("_load_rng_state")(*given, **named)

    def _maybe_log_save_evaluate(self, *given: Any, **named: Any) -> Any:
        return self._hook("_maybe_log_save_evaluate")(*given, **named)

    def _determine_best_metric(self, *given: Any, **named: Any) -> Any:
        return self._hook("_determine_best_metric")(*given, **named)

    def _save_checkpoint(self, *given: Any, **named: Any) -> Any:
        return self._hook("_save_checkpoint")(*given, **named)

    def _finalize_training(self, *given: Any, **named: Any) -> Any:
        return self._hook("_finalize_training")(*given, **named)


class Trainer(TrainerMixin, transformers.Trainer):
    """`transformers.Trainer` with `TrainerMixin`."""


def _keep_for(args: Any) -> Keep:
    limit, metric = args.save_total_limit or 0, args.metric_for_best_model
    if not metric:
        return Keep(last=limit)
    return Keep(
        last=limit and max(limit - 1, 1),  # the best counts towards the limit
        metric="eval_" + metric.removeprefix("eval_"),
        higher_is_better=bool(args.greater_is_better),
    )


def _has_checkpoint(directory: str) -> bool:
    with contextlib.suppress(Error):
        return bool(find_checkpoint(directory))
    return False


class _Training(transformers.TrainerCallback):
    """One call of `train`. Its methods stand in for the `Trainer`'s, which are those of `base`."""

    def __init__(self, trainer: Any, base: Any, start: Any) -> None:
        require_supported_accelerator(trainer.accelerator)
        if trainer.args.auto_find_batch_size or trainer.args.save_only_model:
            raise UsageError("no resume is exact with auto_find_batch_size or save_only_model")
        self._trainer, self._base, self._start = trainer, base, start
        self._closing, self._unsettled = contextlib.ExitStack(), contextlib.ExitStack()
        self._loader: Any = None
        self._prepared: Any = None
        self._epoch = self._steps_in_epoch = self._steps_per_epoch = 0
        """The epoch of the next step, and the steps that have been made in it."""
        self._wants_save = False
        self._loaded: dict[str, Any] = {}

    def close(self) -> None:
        self._unsettled.close()
        self._closing.close()

    def get_train_dataloader(self) -> Any:
        """Only the first is the training's. A callback may ask for one more."""
        if self._loader is not None:
            return self._base.get_train_dataloader()
        self._loader = resumable(self._base.get_train_dataloader())
        self._closing.callback(self._loader._stop_workers)
        return self._loader

    def _init_training_state(
        self,
        max_steps: int,
        num_update_steps_per_epoch: int,
        num_train_epochs: int,
        resume_from_checkpoint: None,
        trial: Any,
    ) -> tuple[int, int]:
        """It must tell the epoch, which only the load can, and that needs the optimizer."""
        trainer, self._steps_per_epoch = self._trainer, num_update_steps_per_epoch
        if self._loader is None:
            raise UsageError(
                "TrainerMixin must come before the class that has get_train_dataloader"
            )
        self._directory = trainer._get_output_dir(trial)
        self._base._init_training_state(
            max_steps, num_update_steps_per_epoch, num_train_epochs, None, trial
        )
        self._prepared = self._base._prepare_for_training(max_steps, self._loader, None)
        self._resume()
        is_done = trainer.state.global_step >= max_steps or any(
            map(_has_lost_patience, self._all())
        )
        return num_train_epochs if is_done else self._epoch, 0

    def _prepare_for_training(self, *_: Any, **__: Any) -> Any:
        return self._prepared

    def _resume(self) -> None:
        trainer, start = self._trainer, self._start
        run_options, resume_options = trainer._relight_options
        if start is False and _has_checkpoint(self._directory):
            raise UsageError(f"{self._directory!r} has checkpoints. To start afresh, use another")
        if isinstance(start, str | os.PathLike):
            if os.path.exists(os.path.join(start, "trainer_state.json")):
                raise UsageError(
                    f"{os.fspath(start)!r} is a checkpoint of the plain Trainer. Start from its "
                    "weights, with from_pretrained"
                )
            is_own = os.path.realpath(start) == os.path.realpath(self._directory)
            found = "latest" if is_own else find_checkpoint(start)
            resume_options = resume_options | {"start": found}
        defaults = {"keep": _keep_for(trainer.args), "background": True}
        self._run = run = Run(self._directory, **defaults | run_options)
        self._closing.callback(run.close)
        self._model = as_tracked(trainer.model_wrapped)
        run.track(model=self._model, optimizer=innermost(trainer.optimizer, "optimizer"))
        run.track(scheduler=innermost(trainer.lr_scheduler, "scheduler"), loader=self._loader)
        track_each(run, "scaler", filter(None, [trainer.accelerator.scaler]))
        run.track(
            trainer=self,
            logging=Record(self._logging, self._loaded.update),
            history=Record(self._history, self._loaded.update, is_common=True),
        )
        trainer.resume_report = run.resume(**resume_options)
        if trainer.resume_report.resumed:
            self._apply()
            # What runs before the next step has run once already, and must leave no trace.
            self._unsettled.callback(self._apply)
            self._unsettled.enter_context(run.random_scope())

    def _all(self) -> list[Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return [one for one in callbacks if isinstance(one, ExportableState)]

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self._trainer.state, name) for name in _PROGRESS} | {
            "position": [self._epoch, self._steps_in_epoch, self._steps_per_epoch],
            "callbacks": [[type(one).__name__, one.state()["attributes"]] for one in self._all()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loaded.update(state)

    def _logging(self) -> dict[str, Any]:
        trainer = self._trainer
        loss, since = (getattr(trainer, name, 0) for name in _LOGGING)
        return {"loss": float(loss), "since": since, "flos": trainer.current_flos}

    def _history(self) -> dict[str, Any] | None:
        state = self._trainer.state
        history = {"log_history": state.log_history, "total_flos": state.total_flos}
        return history if state.is_world_process_zero else None

    def _apply(self) -> None:
        trainer, loaded = self._trainer, copy.deepcopy(self._loaded)
        for name in loaded.keys() & {*_PROGRESS, "log_history", "total_flos"}:
            setattr(trainer.state, name, loaded[name])
        for callback in self._all():
            own = [one for one in loaded["callbacks"] if one[0] == type(callback).__name__]
            if own:
                loaded["callbacks"].remove(own[0])
                vars(callback).update(own[0][1])
        self._epoch, self._steps_in_epoch, per_epoch = loaded["position"]
        if self._steps_in_epoch and per_epoch != self._steps_per_epoch:
            left = self._loader._batches_left()
            if left is not None:
                steps_left = -(-left // trainer.args.gradient_accumulation_steps)
                self._steps_in_epoch = max(self._steps_per_epoch - steps_left, 1)
        if hasattr(trainer, "_tr_loss"):
            trainer._tr_loss.fill_(loaded["loss"])
            # The loss that `train` returns is the mean over this launch's steps.
            trainer._total_loss_scalar = -loaded["loss"]
        trainer._globalstep_last_logged, trainer.current_flos = loaded["since"], loaded["flos"]

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if self._prepared is None:
            raise unknown_version("it has not called _init_training_state", "transformers", _TESTED)

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        if not self._steps_in_epoch:
            self._unsettled.close()

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step != self._run.step:
            raise unknown_version("its steps do not reach Relight", "transformers", _TESTED)

    def _run_epoch(self, **named: Any) -> None:
        self._unsettled.close()
        args, epoch = self._trainer.args, named["epoch"]
        if self._steps_in_epoch:
            batches = self._steps_in_epoch * args.gradient_accumulation_steps
            named |= {"resume_from_checkpoint": self._directory, "epochs_trained": epoch}
            named["steps_trained_in_current_epoch"] = batches
        self._step_at_start = self._trainer.state.global_step - self._steps_in_epoch
        # The loader finds its place in any case, so the steps must be counted from there.
        ignores, args.ignore_data_skip = args.ignore_data_skip, False
        try:
            self._base._run_epoch(**named)
        finally:
            args.ignore_data_skip = ignores
        is_ended = self._trainer.state.global_step == self._run.step
        if not (is_ended and self._trainer.control.should_training_stop):
            self._epoch, self._steps_in_epoch = epoch + 1, 0
        if not is_ended:
            self._end_step()
        elif self._wants_save:
            self._wants_save = False
            self._run.save()

    def get_resumed_dataloader(self, loader: Any, *_: Any, **__: Any) -> Any:
        return loader

    def _load_rng_state(self, *_: Any, **__: Any) -> None:
        pass

    def _save_checkpoint(self, *_: Any, **__: Any) -> None:
        self._trainer.store_flos()
        self._wants_save = True

    def _determine_best_metric(self, metrics: dict[str, Any], trial: Any) -> Any:
        self._run.report({k: one for k, one in metrics.items() if isinstance(one, int | float)})
        return self._base._determine_best_metric(metrics=metrics, trial=trial)

    def _maybe_log_save_evaluate(self, *given: Any, **named: Any) -> None:
        """An epoch's last step ends with the epoch, so that its checkpoint has that evaluation."""
        trainer, steps_before = self._trainer, self._steps_in_epoch
        self._base._maybe_log_save_evaluate(*given, **named)
        self._steps_in_epoch = trainer.state.global_step - self._step_at_start
        is_last = self._steps_in_epoch >= self._steps_per_epoch and hasattr(
            self._loader.dataset, "__len__"
        )
        is_last |= trainer.accelerator.gradient_state.end_of_dataloader
        if self._steps_in_epoch > steps_before and not (
            is_last or trainer.control.should_epoch_stop
        ):
            self._end_step()

    def _end_step(self) -> None:
        save, self._wants_save = self._wants_save, False
        if self._run.end_step(save=save).stop:
            raise SystemExit(self._run.finish())

    def _finalize_training(self, *given: Any, **named: Any) -> Any:
        self._unsettled.close()
        self._run.finish()
        trainer, best = self._trainer, None
        if trainer.state.best_metric is not None and _has_checkpoint(f"{self._directory}@best"):
            best = find_checkpoint(f"{self._directory}@best")
        if best and trainer.args.load_best_model_at_end:
            load(best, {"model": self._model}, only=["model"], world="lenient")
        output = self._base._finalize_training(*given, **named)
        # Only now, since the base would take it for a folder of its own.
        trainer.state.best_model_checkpoint = best and str(best)
        return output


def _has_lost_patience(callback: Any) -> bool:
    return isinstance(callback, transformers.EarlyStoppingCallback) and bool(
        callback.early_stopping_patience_counter >= callback.early_stopping_patience > 0
    )
