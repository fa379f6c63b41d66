"""Drives shared-fs-job on the hosts of scripts/shared-fs-cluster. h5py checks its files."""

import contextlib
import json
import os
import queue
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import zlib
from pathlib import Path

import h5py
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
JOB = ROOT / "build/bin/shared-fs-job"
SHARED = Path(os.environ.get("SHARED", "/"))
FILE_SYSTEM = os.environ.get("FILE_SYSTEM")
ALL_HOSTS = ("host-a", "host-b", "host-c", "host-d")[: int(os.environ.get("HOST_COUNT", "2"))]
HOSTS = ALL_HOSTS[:2]
# Nothing that works takes this long, even under emulation.
PATIENCE = 240


def call(*words):
    words = [str(word) for word in words]
    return subprocess.run(
        words, check=True, capture_output=True, text=True, timeout=PATIENCE
    ).stdout


def on(host, *words):
    return call("on", host, shlex.join(str(word) for word in words))


def mpirun(ranks, hosts=HOSTS):
    """The hosts get equal blocks of ranks, and the first ones any that are left over."""
    counts = [len(range(first, ranks, len(hosts))) for first in range(len(hosts))]
    slots = ",".join(f"{host}:{count}" for host, count in zip(hosts, counts, strict=True) if count)
    return ["mpirun", "--host", slots, "-n", str(ranks)]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)


def is_served(host):
    write = f"dd if=/etc/hosts of={SHARED}/probe-{host} conv=fsync"
    words = ["bash", "-c", write] if host is None else ["on", host, write]
    return subprocess.run(words, capture_output=True, timeout=PATIENCE).returncode == 0


def wait_for_service():
    for host in (*HOSTS, None):
        wait_until(lambda host=host: is_served(host), f"the file system on {host or 'the server'}")


@contextlib.contextmanager
def dead_server():
    call("data-server", "kill")
    try:
        yield
    finally:
        call("data-server", "start")
        wait_for_service()


@contextlib.contextmanager
def pulled_cable(host):
    call("ip", "link", "set", host, "down")
    try:
        yield
    finally:
        call("ip", "link", "set", host, "up")
        wait_for_service()


def is_alive(process):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Job:
    """A job that has started, and waits for its commands."""

    def __init__(self, directory, ranks=2, hosts=HOSTS, prefix=(), **options):
        usual = {"io": "auto", "background": False, "row_bytes": 1_500_001}
        usual |= {"directory": str(directory), "lock_seconds": 100, "hang_seconds": 100}
        usual |= {"save_every": 1, "local": False}
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.launcher = subprocess.Popen(
            [*mpirun(ranks, hosts), *prefix, JOB, json.dumps(usual | options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
            env=os.environ | {"PRTE_MCA_odls_base_sigkill_timeout": "0"},
        )
        self.lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        self.processes = self.answer()["processes"]
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        """Now and then mpirun goes on waiting after its last rank was killed."""
        while any(map(is_alive, self.processes)):
            time.sleep(0.5)
        time.sleep(10)
        self.launcher.kill()

    def _read(self):
        for line in self.launcher.stdout:
            if line.startswith("{") and line.endswith("}\n"):
                self.lines.put(json.loads(line))
        self.lines.put(None)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            self.signal(signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError):
            self.launcher.stdin.close()
        self.launcher.wait(PATIENCE)
        log = self.log()
        self.errors.close()
        assert "FINDING" not in log, log
        if kind:
            print(log)

    def log(self):
        return Path(f"/proc/self/fd/{self.errors.fileno()}").read_text()

    def send(self, command):
        print(command, file=self.launcher.stdin, flush=True)

    def answer(self, may_end=False):
        line = self.lines.get(timeout=PATIENCE)
        assert line is not None or may_end, f"the job has ended:\n{self.log()}"
        return line

    def ask(self, command):
        self.send(command)
        return self.answer()

    def remaining_answers(self):
        return list(iter(lambda: self.lines.get(timeout=PATIENCE), None))

    def signal(self, number, ranks=None):
        for rank in range(len(self.processes)) if ranks is None else ranks:
            with contextlib.suppress(ProcessLookupError):
                if self.launcher.poll() is None:
                    os.kill(self.processes[rank], number)


def step_of(path):
    """Fails unless every tensor has the bytes of the file's step."""
    with h5py.File(path, locking=False) as file:
        step = int(file["meta/step"][()])
        assert len(file["index"]) == 26, path
        for row in file["index"]:
            found = file["state"][row["name"]][...].ravel()
            expected = np.resize(np.roll(np.arange(251, dtype=np.uint8), -step), found.size)
            assert np.array_equal(found, expected), (path, row["name"])
            assert zlib.crc32(found) == row["crc32"], (path, row["name"])
    return step


def steps_in(directory):
    """Of the checkpoints there, which must all be whole, as must last.h5."""
    if (directory / "last.h5").exists():
        step_of(directory / "last.h5")
    return [step_of(path) for path in sorted(directory.glob("step-*.h5"))]


def leftovers(directory):
    return sorted(path.name for path in directory.glob(".*"))
