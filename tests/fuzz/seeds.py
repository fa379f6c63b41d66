"""Writes a valid input for each target of parsers.cpp: seeds.py DIRECTORY."""

import json
import struct
import sys
import zlib
from pathlib import Path

MARK = b"\n--\n"


def text(value):
    return json.dumps(value, separators=(",", ":")).encode()


def index_row(name, dtype, shape, offset, size):
    fields = name, dtype, len(shape), *[*shape, 0, 0][:2], offset, size, zlib.crc32(bytes(size))
    return struct.pack("<12s24sB2qQQI", *fields)


RUN = {"version": 1, "run_id": "0" * 16, "name": "a.h5", "id": "1" * 16, "generation": 1}
RUN |= {
    "ancestors": [{"generation": 0, "last_step": 1}],
    "sequence": 1,
    "ordinal": 1,
    "kind": "scheduled",
}
RUN |= {"epoch": 0, "permanent": False, "metrics": {"loss": 1.5}, "start": "latest"}
RUN["policy"] = {
    "last": 1,
    "best": 1,
    "metric": "loss",
    "higher_is_better": False,
    "promote_every": 0,
}
RUN["policy"] |= {"file_name": "step-{step:10}.h5", "former_rankings": []}
SAMPLER = {"size": 10, "global_batch": 3, "seed": 1, "order": "torch", "tail": "pad", "epoch": 0}
SAMPLER |= {"batches": 1, "samples": 3, "samples_seen": 3}
OWN_TENSOR = {"name": "model/own", "type": "int16", "shape": [2], "origin": [0], "offset": 0}
PCG = {"state": {"$bytes": "01" * 16}, "inc": {"$bytes": "03" * 16}}
TWISTER = {"word_bits": 32, "words": [1] * 624, "position": 3, "spare_gaussian": None}
GENERATORS = ["pcg", "relight/python_random"]

SECTIONS = {
    "/index": index_row(b"model/a", b"float32", [2, 3], 4096, 24)
    + index_row(b"model/b", b"float32", [2, 3], 4096, 24)
    + index_row(b"model/c", b"bool", [], 4200, 1),
    "/meta/summary": text(
        {"step": 1, "world_size": 1, "finite": True, "saved_at": 1.0, "run": RUN}
    ),
    "/meta/values": text(
        {"model/v": [1, 2.5], "sampler": SAMPLER, "relight.conditions": {"threads": 1}}
    ),
    "/meta/entries": text(
        {"per_rank": ["model/own", *GENERATORS], "generators": GENERATORS, "differing": []}
    ),
}


def sealed():
    """A seal's fields, and all after the seal."""
    body, extents = b"", {}
    document = text({"values": {}, "tensors": []})
    rows = struct.pack("<QQIQQI", 0, len(document), zlib.crc32(document), 0, 0, 0)
    for name, content in {"": document, **SECTIONS, "/index": b"", "/ranks/rows": rows}.items():
        extents[name] = [4096 + len(body), len(content), zlib.crc32(content)]
        body += content
    listed = {
        "hdf5": [extents.pop("")],
        "sections": extents,
        "index_name_bytes": 12,
        "index_dimensions": 2,
    }
    listed = text(listed | {"rank_documents_offset": 4096, "rank_tensors_offset": 4096})
    places = 4096 + len(body), len(listed), 0, *extents["/meta/summary"]
    return struct.pack("<8sIQQQIQQI", b"RELIGHT\n", 1, 0, *places) + body + listed


def with_row(values):
    return MARK.join(
        [*SECTIONS.values(), text({"values": values, "tensors": [OWN_TENSOR]}), b"abcd"]
    )


HEADER = {"__metadata__": {"a": "b"}, "w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}
HEADER["h"] = {"dtype": "F4", "shape": [1, 2], "data_offsets": [8, 9]}
CONFIG = (
    '{"a": {"lr": 0.1, "n": 3, "s": "x"}, /* c */ "hooks": [{"type": "E", "on": true},], # d\n}'
)
SEEDS = {
    "seal": [sealed()],
    "index": [with_row({"pcg": PCG}), with_row({"relight/python_random": TWISTER})],
    "values": [
        text(
            [None, -1, 2**63, 1.5, "é\n", {"$float": "nan"}, {"$$a": {"$text": "ff"}, "$xff": PCG}]
        )
    ],
    "safetensors": [b"\x09" + text(HEADER)],
    "overrides": [
        MARK.join(
            [
                CONFIG.encode(encoding),
                b"a.lr=3e-4",
                b"a.n=1e5",
                b"hooks.E.on=False",
                b'a={"b": [1]}',
            ]
        )
        for encoding in ("utf-8", "utf-8-sig", "utf-16")
    ],
}

for target, seeds in SEEDS.items():
    (folder := Path(sys.argv[1], target)).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
