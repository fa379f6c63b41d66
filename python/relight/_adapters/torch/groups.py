"""An optimizer's parameter groups: which were added in training, their order and settings."""

import functools
from typing import Any

import torch

from ..._core import Entry
from ..._errors import UsageError
from ..._state import usage
from ..._state.encoder import Encoder
from ..._state.notes import exchange_note
from ..._state.walk import Walk
from .declared import Declared
from .origins import is_torchs

Group = dict[str, Any]
NO_OPTIONS = ("params", "param_names")


def plain_options(options: Group) -> dict[str, Any]:
    """Encoded, without those that hold tensors or objects, and with lists for tuples, as in C++."""
    plain = {}
    for name, option in options.items():
        encoder = Encoder()
        try:
            value = encoder.encode(list(option) if name == "betas" else option)
        except UsageError:
            continue
        if (
            isinstance(name, str)
            and name not in NO_OPTIONS
            and not (encoder.parts or encoder.converted)
        ):
            plain[name] = value
    return plain


class Groups:
    def __init__(self, optimizer: Any, entry: Entry, walk: Walk, inner: list[str]) -> None:
        self._optimizer, self._entry, self._walk = optimizer, entry, walk
        self._declared = walk.shared(Declared)
        groups = optimizer.param_groups
        self.labels = [list(map(self._label_of, group["params"])) for group in groups]
        self._details = usage.use_of(optimizer).details
        note = {
            "groups": self.labels,
            "launched": walk.recall(entry, "groups", lambda: list(map(len, self.labels))),
            "empty": [None if group["params"] else plain_options(group) for group in groups],
            "defaults": plain_options(optimizer.defaults),
            "never_zeroed": self._details.get("never_zeroed", False),
            "inner": inner,
        }
        self.saved = exchange_note(entry, "groups", note, is_common=True)
        if self.saved and self.saved["never_zeroed"]:
            details = self._details
            entry.on_loaded(lambda: details.update(never_zeroed=True))

    def _label_of(self, parameter: torch.Tensor) -> str:
        place = self._declared.place_of(parameter)
        return place.label if place else ""

    def additions(self) -> dict[int, list[torch.Tensor]]:
        """By group, the parameters that the saved run had added and this launch has not.

        A program that loads leniently may be about to add them itself.
        """
        if not self.saved or self._entry.lenient_about_keys or self._entry.has_renames:
            return {}
        own = {label for labels in self.labels for label in labels}
        sizes = self.saved["launched"] or list(map(len, self.saved["groups"][: len(self.labels)]))
        added = {}
        for number, labels in enumerate(self.saved["groups"]):
            new = labels[sizes[number] if number < len(sizes) else 0 :]
            if new and own.isdisjoint(new):
                added[number] = new
        tensors = self._declared.by_label() if added else {}
        if not all(label in tensors for labels in added.values() for label in labels):
            return {}
        return {number: [tensors[label] for label in labels] for number, labels in added.items()}

    def check_order(self) -> None:
        """State and options follow a parameter's name. What goes by position cannot."""
        saved = self.saved["groups"] if self.saved else self.labels
        live = self.labels
        if saved == live or sorted(label for one in saved for label in one) != sorted(
            label for one in live for label in one
        ):
            return
        optimizer = self._optimizer
        if list(map(set, saved)) != list(map(set, live)) and any(
            "initial_lr" in group for group in optimizer.param_groups
        ):
            self._entry.note_inexact(
                "its groups have another order or other members than were saved, and a scheduler "
                "goes by their positions"
            )
        elif isinstance(optimizer, torch.optim.LBFGS) or not is_torchs(optimizer):
            self._entry.note_inexact("its parameters have another order than was saved")

    def options_of_empty(self, number: int) -> Group | None:
        saved = self.saved["empty"][number : number + 1] if self.saved else []
        if not saved or saved[0] is None:
            return None
        options: Group = self._walk.decode(saved[0], Encoder(), self._entry, None)
        return options

    def declare_settings(self, number: int, saved: dict[str, Any] | None) -> None:
        """Puts the new ones into the group's `saved` options if the user has chosen them."""
        if not (self._entry.launching or self._entry.loading) or not self.labels[number]:
            return
        live, loaded = plain_options(self._optimizer.param_groups[number]), saved or {}
        group = min(self.labels[number], key=lambda label: label.encode(errors="surrogatepass"))
        defaults = plain_options(self._optimizer.defaults)
        saved_defaults = self.saved["defaults"] if self.saved and not self._walk.launch else {}
        for name, value in live.items():
            if name == "lr" and "initial_lr" in live:  # the scheduler's to set
                continue
            before, is_fixed = [loaded[name]] if name in loaded else [], name == "initial_lr"
            if before and name in saved_defaults and value == defaults.get(name):
                # Without a Run there is no record of the launch, but the constructor's arguments.
                before, is_fixed = [saved_defaults[name]], before[0] != value
            key = f"{name} of the group of {group}"
            for chosen in self._entry.setting(key, [value, *before], is_fixed, name == "lr"):
                if (
                    name == "initial_lr"
                    and loaded[name]
                    and isinstance(loaded.get("lr"), int | float)
                ):
                    loaded["lr"] = loaded["lr"] / loaded[name] * chosen
                loaded[name] = chosen
        self._declare_tensor_settings(
            self._optimizer.param_groups[number], group, saved is not None
        )

    def _declare_tensor_settings(self, options: Group, group: str, is_stored: bool) -> None:
        """Such as the rate of a compiled optimizer. Its saved value is not read yet."""
        for name, option in options.items():
            is_number = isinstance(option, torch.Tensor) and option.numel() == 1
            if (
                is_number
                and not (name == "lr" and "initial_lr" in options)
                and self._entry.launching
            ):
                values = [option.item(), *["a tensor"] * is_stored]
                for chosen in self._entry.setting(
                    f"{name} of the group of {group}", values, False, False
                ):
                    self._entry.on_loaded(functools.partial(option.fill_, chosen))
