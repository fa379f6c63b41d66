"""Replays a job's recorded calls, and gives the disks that a power cut could leave.

A file's bytes are safe once the rank that wrote them has synced it, as on a file system that
several hosts share. A name is safe once its directory is synced. Of the rest, anything may be lost.
"""

import json
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(eq=False)
class Write:
    rank: int
    offset: int
    content: bytes
    is_safe: bool = False


@dataclass(eq=False)
class Inode:
    is_directory: bool = False
    writes: list = field(default_factory=list)


@dataclass(eq=False)
class NameChange:
    """Atomic. None takes a name away."""

    names: dict
    directory: Path
    is_safe: bool = False


def read_log(path):
    with open(path, "rb") as log:

        def take():
            return log.read(struct.unpack("<Q", log.read(8))[0])

        while log.peek(1):
            yield json.loads(take()) | {"content": take()}


class Disk:
    def __init__(self, root):
        self.root, self.names, self.changes = root, {}, []

    def apply(self, record):
        call, path = record["call"], Path(record["path"])
        inode = self.names.get(path)
        if call in ("open", "mkdir") and inode is None:
            self._change(path, {path: Inode(call == "mkdir")})
        elif call in ("rename", "link"):
            source = Path(record["source"])
            # Between two names of one file, a rename does nothing.
            if self.names[source] is not inode:
                self._change(
                    path, {path: self.names[source]} | ({source: None} if call == "rename" else {})
                )
        elif call == "unlink" and inode:
            self._change(path, {path: None})
        elif call == "write" and inode:
            inode.writes.append(Write(record["rank"], record["offset"], record["content"]))
        elif call == "fallocate":
            inode.writes.append(Write(record["rank"], record["size"], b""))
        elif call == "fsync":
            for write in inode.writes if inode else ():
                write.is_safe |= write.rank == record["rank"]
            for change in self.changes:
                change.is_safe |= change.directory == path

    def _change(self, path, names):
        self.changes.append(NameChange(names, path.parent))
        self.names |= names

    def after_cut(self, keeps_name, keeps_write):
        """For each path, the writes that its file has, or None for a directory."""
        names = {}
        for change in self.changes:
            if change.is_safe or keeps_name():
                names |= change.names
        names = {path: inode for path, inode in names.items() if inode}
        files = {
            inode: None
            if inode.is_directory
            else tuple(w for w in inode.writes if w.is_safe or keeps_write())
            for inode in dict.fromkeys(names.values())
        }
        return frozenset(
            (path.relative_to(self.root), files[inode])
            for path, inode in names.items()
            if all(parent in names for parent in path.parents if self.root in parent.parents)
        )


def put_on_disk(state, folder):
    for path, writes in sorted(state, key=lambda item: item[0]):
        if writes is None:
            (folder / path).mkdir(parents=True)
            continue
        with open(folder / path, "wb") as file:
            for write in writes:
                file.truncate(max(write.offset, os.fstat(file.fileno()).st_size))
                os.pwrite(file.fileno(), write.content, write.offset)
