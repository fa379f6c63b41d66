"""Records what `relight export` needs for a folder that `from_pretrained` or PEFT loads."""

import contextlib
import copy
import json
import sys
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..._core import Entry
from ..._state.notes import exchange_note
from . import module_keys
from .module_notes import Parts

_BASES = {"peft.peft_model": "PeftModel", "transformers.modeling_utils": "PreTrainedModel"}
_records: WeakIdKeyDictionary = WeakIdKeyDictionary()
"""By model, what its record was made from, and the record. That takes milliseconds."""


def _of_adapter(model: Any, prefix: str) -> dict[str, Any] | None:
    config = model.active_peft_config
    if config.is_prompt_learning:  # its file holds what a forward pass gives
        return None
    # PEFT would gather sharded tensors, and only its choice of keys is wanted.
    stand_ins = {key: torch.empty(0) for key in model.state_dict()}
    chosen = sys.modules["peft"].get_peft_model_state_dict(
        model, stand_ins, model.active_adapter, save_embedding_layers=False
    )
    names = {id(one): module_keys.unwrapped_key(model, key) for key, one in stand_ins.items()}
    text = json.dumps(config.to_dict() | {"inference_mode": True}, indent=2, default=sorted)
    keys = {prefix + names[id(one)]: key for key, one in chosen.items()}
    return {"is_adapter": True, "files": {"adapter_config.json": text}, "keys": keys}


def _of_model(model: Any, prefix: str) -> dict[str, Any] | None:
    if getattr(model, "_hf_peft_config_loaded", False):
        return None
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    config.dtype = None  # that of the exported tensors then counts
    files = {"config.json": config.to_json_string()}
    if getattr(model, "generation_config", None):
        files["generation_config.json"] = model.generation_config.to_json_string()
    tied = model.state_dict(keep_vars=True)
    targets = getattr(model, "all_tied_weights_keys", {}).items()
    keys = {prefix + key: None for key, source in targets if tied.get(key) is tied.get(source)}
    return {"is_adapter": False, "files": files, "keys": keys}


def declare(parts: Parts, size: int, entry: Entry) -> list[str]:
    """For a save of a module with `size` keys. Returns those that make up its adapter."""
    kinds = tuple(filter(None, (getattr(sys.modules.get(m), k, None) for m, k in _BASES.items())))
    found = [(name, part) for _, name, part in parts if isinstance(part, kinds)] if kinds else []
    if not found or not all(name.startswith(found[0][0]) for name, _ in found):
        return []
    (prefix, model), record = found[0], None
    # Their libraries change, and a checkpoint is worth more than its export.
    with contextlib.suppress(Exception):
        is_adapter = hasattr(type(model), "active_peft_config")
        source = size, prefix, repr(vars(model.active_peft_config if is_adapter else model.config))
        if model not in _records or _records[model][0] != source:
            _records[model] = source, (_of_adapter if is_adapter else _of_model)(model, prefix)
        record = _records[model][1]
    exchange_note(entry, "pretrained", record and record | {"prefix": prefix}, is_common=True)
    return list(record["keys"]) if record and record["is_adapter"] else []
