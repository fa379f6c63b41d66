"""The way out for a checkpoint's weights."""

import os
from collections.abc import Sequence

from .. import _core
from .._errors import UsageError
from .._launch.world import local_errors
from .checkpoint import wait_for_saves_to
from .options import Path

_DTYPES = ("bfloat16", "float16", "float32")
_SHORT_NAMES = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16"}
_SHORT_NAMES |= {"fp32": "float32", "f32": "float32"}
"""As the command takes them."""


@local_errors()
def export(
    checkpoint: Path,
    destination: Path,
    *,
    only: Sequence[str] | None = None,
    dtype: object = None,
    overwrite: bool = False,
) -> list[str]:
    """Writes a folder that `from_pretrained` or PEFT loads, or a file that ends in `.safetensors`.

    `checkpoint` is a file, RUN or RUN@best, and `only` has tracked names. `dtype` is bfloat16,
    float16 or float32, by name or as PyTorch's. Returns notes on what was left out. Local.
    """
    name = "" if dtype is None else str(dtype).removeprefix("torch.")
    name = _SHORT_NAMES.get(name, name)
    if name not in ("", *_DTYPES):
        raise UsageError(f"dtype is one of {', '.join(_DTYPES)}, not {dtype!r}")
    if not (out := os.fsencode(destination)):
        raise UsageError("the destination's name is empty")
    names = [only] if isinstance(only, str) else list(only or ())
    if only is not None and not names:
        raise UsageError("`only` is empty; leave it out to export everything")
    wait_for_saves_to(checkpoint)
    options = {"only": names, "dtype": name, "overwrite": bool(overwrite)}
    folder = b"" if out.endswith(b".safetensors") else b"/"
    return _core.export(os.fsencode(checkpoint), out + folder, options)
