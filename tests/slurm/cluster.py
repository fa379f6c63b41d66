"""Submits and watches jobs on the cluster of scripts/slurm-test-cluster."""

import json
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("RELIGHT_BIN", ROOT / "build/bin")).resolve()
SLURM = ROOT / "slurm"
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"}
# No job gets this far, so none can finish before a test has done what it meant to.
FOREVER = 10**9
RECORD_PID = 'echo $$ >"$(hostname).pid"'


def call(*command):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


def sbatch(*arguments):
    return call("sbatch", "--parsable", *arguments)


class Job:
    """A job or an array task in the current directory, and the directory of its run."""

    def __init__(self, job_id, run=None):
        self.id = job_id
        self.run = run

    def field(self, name):
        return call("squeue", "--noheader", "--states=all", "--jobs", self.id, "-O", f"{name}:64")

    def log(self):
        path = Path(f"slurm-{self.id}.out")
        return path.read_text(errors="replace") if path.exists() else ""

    def status(self):
        path = self.run / "status.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def events(self, kind):
        path = self.run / "events.jsonl"
        # The last line may be half written.
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def latest_step(self):
        return json.loads(call("relight", "show", "--json", self.run))["summary"]["step"]

    def wait_for(self, condition, what):
        def met():
            ended = self.field("State") in ENDED
            if condition():
                return True
            assert not ended, f"job {self.id} ended before {what}"
            return False

        wait_until(met, what)

    def wait_for_launch(self, number):
        """Returns once the program has resumed for the number-th time."""

        def running():
            return len(self.events("start")) >= number and self.status().get("state") == "running"

        self.wait_for(running, f"launch {number}")

    def wait_for_save(self):
        before = len(self.events("save"))
        self.wait_for(lambda: len(self.events("save")) > before, "a save")

    def outcome(self):
        """The final state, and the number of restarts."""
        wait_until(lambda: self.field("State") in ENDED, f"the end of job {self.id}")
        return self.field("State"), int(self.field("RestartCnt"))

    def signal(self, name="USR1"):
        """Signals the batch script alone, as --signal=B:USR1 does ahead of the time limit."""
        call("scancel", "--batch", f"--signal={name}", self.id)

    def signal_rank(self, node, name):
        """The rank must have run RECORD_PID."""
        pid = Path(f"{node}.pid").read_text().strip()
        on_node = ["srun", "--overlap", f"--jobid={self.id}", "--nodes=1", "--ntasks=1", "-w", node]
        call(*on_node, "sh", "-c", f"kill -{name} {pid}")

    def stop(self):
        call("relight", "request", self.run, "stop")
        return self.outcome()
