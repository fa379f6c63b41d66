"""Finds what may be a setting in an encoded value. The core compares those across launches."""

from collections.abc import Container
from typing import Any

from .._core import Entry
from .scalars import ORDER, TAG, tag_of

_MOST = 1000
_LONGEST = 200
"""Of a list's text. A longer one is data."""
_NO_SETTINGS = {"_last_lr", "params", "param_names", "pid", "port", ORDER}
_DIGITS_OF_AN_ID = 3
_LARGEST_CHOSEN_SEED = 1 << 16

Slots = dict[str, tuple[Any, Any]]
"""By name, the container of an item and its index there."""


def _named_items(value: Any) -> Slots | None:
    tag = tag_of(value)
    holds_dicts = type(value) is list and dict in map(type, value)
    if holds_dicts and any(type(item) is dict and not tag_of(item) for item in value):
        return {str(number): (value, number) for number in range(min(len(value), _MOST))}
    if tag is None:
        return {key: (value, key) for key in value} if type(value) is dict else None
    content = value[TAG + tag]
    if tag in ("Namespace", "SimpleNamespace"):
        return _named_items(content)
    if tag in ("dataclass", "adapted"):
        return _named_items(content[1]) or {}
    if tag in ("dict", "OrderedDict"):
        return {pair[0]: (pair, 1) for pair in content if type(pair[0]) is str}
    return {} if tag in ("part", "state_dict") else None


def _fields_of(value: Any) -> dict[str, Any] | None:
    """Of a dict with strings as its keys, or of a namespace."""
    if (tag := tag_of(value)) in ("Namespace", "SimpleNamespace"):
        return _fields_of(value[TAG + tag])
    return value if type(value) is dict and tag is None else None


def _may_be_chosen(name: str, value: Any, is_flag: bool) -> bool:
    """The name of a run or a seed that was drawn differs at each launch, and is to be set back."""
    if type(value) is int and "seed" in name:
        return is_flag or value < _LARGEST_CHOSEN_SEED
    content = value[TAG + tag] if (tag := tag_of(value)) else value
    if type(content) in (list, str, bytes) and len(content) > _LONGEST:
        return False
    text = repr(value)
    if isinstance(value, str) or "Path'" in text:
        return len(text) <= _LONGEST and (is_flag or sum(map(str.isdigit, text)) < _DIGITS_OF_AN_ID)
    return len(text) <= _LONGEST and f"{TAG}part" not in text


class _Search:
    def __init__(self, entry: Entry, fixed: Container[str], drops_new_keys: bool) -> None:
        self._drops_new_keys = drops_new_keys
        self._entry, self._fixed, self._left = entry, fixed, _MOST

    def visit(self, live: Any, stored: Any, prefix: str, is_flag: bool) -> None:
        is_flag = is_flag or tag_of(live) == "Namespace"
        saved = _named_items(stored) or {}
        for name, (container, index) in (_named_items(live) or {}).items():
            if self._left == 0:
                return
            if name in _NO_SETTINGS:
                continue
            value, slot = container[index], saved.get(name)
            loaded = [slot[0][slot[1]]] if slot else []
            if _named_items(value) is not None:
                self.visit(value, loaded[0] if loaded else None, f"{prefix}{name}.", is_flag)
            elif _may_be_chosen(name, value, is_flag):
                self._left -= 1
                if loaded and f"{TAG}part" in repr(loaded):
                    loaded = []
                is_fixed, is_rate = name.lstrip("_") in self._fixed, name == "lr"
                if not slot and self._drops_new_keys and (fields := _fields_of(stored)) is not None:
                    for new in self._entry.setting(prefix + name, [value, "not set"], True, False):
                        fields[name] = new
                        fields.get(ORDER, []).append(name)
                    continue
                chosen = self._entry.setting(prefix + name, [value, *loaded], is_fixed, is_rate)
                if chosen and slot:
                    slot[0][slot[1]] = chosen[0]


def declare_settings(
    entry: Entry, live: Any, stored: Any, fixed: Container[str], is_plain: bool
) -> None:
    """Puts the new settings into `stored` if the user has chosen them.

    `fixed` names those that training never changes. Data that `is_plain` becomes what the file has,
    and so loses a key that the program has added since.
    """
    is_anothers = entry.resized_from and entry.placement == "per_rank"
    if entry.launching or entry.loading:
        _Search(entry, fixed, is_plain and entry.launching).visit(
            live, None if is_anothers else stored, "", False
        )
