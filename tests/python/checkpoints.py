"""Reads checkpoints with h5py alone, as docs/format.md describes them."""

import json

import h5py


def rank_document(path, rank=0):
    with h5py.File(path) as file:
        row = file["ranks/rows"][rank]
        start = row["document_offset"]
        return json.loads(file["ranks/documents"][start : start + row["document_length"]].tobytes())


def bytes_of(value):
    return bytes.fromhex(value["$bytes"])


def training_state(path):
    """All that training depends on, as the bytes that h5py reads."""
    with h5py.File(path) as file:
        names = [name.decode() for name in file["index"]["name"]]
        return {
            "tensors": {name: file["state"][name][...].tobytes() for name in names},
            "values": json.loads(file["meta/values"][()]),
            "step": int(file["meta/step"][()]),
            "ranks": [rank_document(path, rank) for rank in range(file.attrs["world_size"])],
        }
