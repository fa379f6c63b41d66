"""What Lightning's trainer holds beside the model, the optimizers and the loaders."""

import copy
from typing import Any

import lightning.pytorch as pl
import torch
from torch.utils import _pytree as pytree


def _on(device: Any, data: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda one: one.detach().to(device), data)


class TrainerState:
    """The loops' counters, and all that goes through Lightning's public hooks for checkpoints."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._accumulation = trainer, trainer.accumulate_grad_batches
        self.is_mid_epoch = False
        self.epoch_length = trainer.num_training_batches
        """That of the job that saved, after a load."""

    def _holders(self) -> dict[str, Any]:
        trainer = self._trainer
        others = filter(None, [trainer.precision_plugin, trainer.datamodule])
        return {type(one).__qualname__: one for one in others}

    def state_dict(self) -> dict[str, Any]:
        trainer, module = self._trainer, self._trainer.lightning_module
        callbacks = {one.state_key: one.state_dict() for one in trainer.callbacks}
        checkpoint = {name: one.state_dict() for name, one in self._holders().items()} | {
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "pytorch-lightning_version": pl.__version__,
            "state_dict": (weights := module.state_dict()),
            "callbacks": {key: state for key, state in callbacks.items() if state},
            "optimizer_states": [],
            "lr_schedulers": [],
        }
        for callback in trainer.callbacks:
            callback.on_save_checkpoint(trainer, module, checkpoint)
        module.on_save_checkpoint(checkpoint)
        if checkpoint.get("state_dict") is weights:  # the model is tracked itself
            del checkpoint["state_dict"]
        loops = trainer.fit_loop.state_dict()
        loops["state_dict"] = {}  # the loaders are tracked themselves
        is_scheduled = trainer.accumulate_grad_batches != self._accumulation
        return checkpoint | {
            "loops": {"fit_loop": loops},
            "relight": {
                "is_mid_epoch": self.is_mid_epoch,
                "epoch_length": [trainer.num_training_batches] * self.is_mid_epoch,
                "accumulation": [trainer.accumulate_grad_batches] * is_scheduled,
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer, module = self._trainer, self._trainer.lightning_module
        checkpoint = {"state_dict": module.state_dict()} | state
        module.on_load_checkpoint(checkpoint)
        for name, holder in self._holders().items():
            if state.get(name):
                holder.load_state_dict(state[name])
        for callback in trainer.callbacks:
            callback.on_load_checkpoint(trainer, module, checkpoint)
            if own := state["callbacks"].get(callback.state_key):
                callback.load_state_dict(copy.deepcopy(own))
        own, fit_loop = state["relight"], trainer.fit_loop
        self.is_mid_epoch = own["is_mid_epoch"]
        self.epoch_length = [self.epoch_length, *own["epoch_length"]][-1]
        trainer.accumulate_grad_batches = [self._accumulation, *own["accumulation"]][-1]
        fit_loop.load_state_dict(state["loops"]["fit_loop"])
        # Lightning would now guess where it was, and repeat or skip a validation.
        _end_restart(fit_loop)


def _end_restart(loop: Any) -> None:
    loop.on_iteration_done()
    for inner in vars(loop).values():
        if hasattr(inner, "on_iteration_done"):
            _end_restart(inner)


class RankState:
    """The metrics, which schedulers and callbacks go by, and the batch that was fetched ahead."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._results = trainer, trainer.fit_loop.epoch_loop._results
        self.sums: dict[str, dict[str, Any]] = {}
        """Loaded ones, of the epoch's metrics that this launch has not logged yet."""
        self.ahead: list[Any] = []

    def take(self) -> dict[str, Any]:
        trainer = self._trainer
        sums = {
            key: {name: getattr(metric, name) for name in metric._defaults}
            for key, metric in self._results.items()
            if metric.is_tensor and metric.meta.on_epoch and not metric.has_reset
        }
        metrics = dict(trainer._logger_connector._callback_metrics)
        ahead = getattr(trainer.fit_loop._data_fetcher, "batches", [])
        return {"ahead": ahead, **_on("cpu", {"sums": self.sums | sums, "metrics": metrics})}

    def give(self, state: dict[str, Any]) -> None:
        device = self._trainer.strategy.root_device
        self.sums, self.ahead = _on(device, state["sums"]), state["ahead"]
        self._trainer._logger_connector._callback_metrics = _on(device, state["metrics"])

    def update_metrics(self, update: Any, key: str, *given: Any) -> None:
        """Lightning makes a metric only when it is first logged."""
        for name, value in self.sums.pop(key, {}).items():
            setattr(self._results[key], name, value)
        update(key, *given)
