"""Dicts that their entries alone describe, as they do a module."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

from .._core import Entry
from .encoder import TREE, Part, Rule
from .registry import Adapter, Conversion, adapter_for


class FlatDict(Mapping[str, Part]):
    """It may have hundreds of thousands of tensors, so a `Part` is made only on demand."""

    def __init__(self, live: dict[str, Any], common: Adapter, kinds: list[str]) -> None:
        self._live, self._common = live, common
        self.kinds = kinds
        """In the order of the keys."""

    @classmethod
    def of(cls, data: Any) -> "FlatDict | None":
        if type(data) not in (dict, collections.OrderedDict) or TREE in data:
            return None
        if set(map(type, data)) != {str}:
            return None
        adapters, kinds = {}, []
        for item in data.values():
            adapter = adapter_for(item)
            if adapter is None or isinstance(adapter, Conversion):
                return None
            adapters[id(adapter)] = adapter
            kinds.append(adapter.kind_of(item))
        is_flat = all(kind.startswith(("tensor", "shard")) for kind in set(kinds))
        common = adapters.popitem()[1] if len(adapters) == 1 else Adapter()
        return cls(data, common, kinds) if is_flat else None

    def declare(self, entry: Entry, walk: Any) -> None:
        self._common.declare_all(self._live, entry, walk)

    def __getitem__(self, key: str) -> Part:
        adapter = adapter_for(self._live[key])
        assert adapter
        return Part(self._live[key], (key,), Rule.PLAIN, adapter)

    def __iter__(self) -> Iterator[str]:
        return iter(self._live)

    def __len__(self) -> int:
        return len(self._live)
