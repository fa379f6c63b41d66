"""A job of the second release that has died and left a local copy. Never change it.

`local_2.py die DIR/run`, `relight drain DIR/run` and `local_2.py write DIR` made run_2/local.
`local_2.py check DIR` must pass for ever, in an empty working directory and with `relight` on PATH.
It also uses what that release added to the command.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import relight

weights = np.zeros(5)


def start(directory):
    local = relight.Local(directory="memory")
    run = relight.Run(directory, save_every="auto", time_between_failures=1e9, local=local)
    return run, run.track(weights=weights).resume()


def step(run):
    weights[:] = run.step + 1
    run.report(loss=1 / (run.step + 1))
    return run.end_step()


def step_until_copied(run, count=1):
    parts = set()
    while len(parts) < count:
        step(run)
        time.sleep(0.05)
        parts.update(Path("memory").glob("*/*.part"))


def unpack(source, directory):
    """The copies' directory is named after the user and the run's path, so a job must make it."""
    run, _ = start(directory)
    step_until_copied(run)
    (copies,) = Path("memory").iterdir()
    run.finish()
    shutil.rmtree(directory)
    shutil.copytree(source / "run", directory)
    shutil.copytree(source / "copies", copies, dirs_exist_ok=True)
    copies.chmod(0o700)


def ask(*words):
    return subprocess.run(["relight", *words], check=True, stdout=subprocess.PIPE).stdout


def check(source):
    unpack(source, "resumed")
    events = json.loads(ask("log", "--json", "resumed"))["events"]
    assert {"start", "save", "interval", "drain"} <= {event["event"] for event in events}
    ask("verify", "--all", "resumed")
    ask("ls", "--plot", "resumed")
    run, report = start("resumed")
    assert (report.local, report.step, report.skipped) == (True, 4, []) and (weights == 4).all()
    assert run.finish() == 0
    ask("export", "resumed", "folder/", "--only", "weights")

    subprocess.run([sys.executable, sys.argv[0], "die", "drained"], check=True)
    ask("drain", "drained", "--wait", "60", "--", "env")
    with relight.open("drained") as file:
        assert file.step >= 2 and (file["weights"][...] == file.step).all()

    flags = ["--steps", "2", "--stop-at", "1", "--ignore", "clock", "--dir", ".", "--keep"]
    ask("check", *flags, "--", sys.executable, sys.argv[0], "train", "unused")


command, directory = sys.argv[1:]
if command == "check":
    check(Path(directory))
elif command == "train":
    run, _ = start(directory)
    while not step(run).stop and run.step < 5:
        continue
    sys.exit(run.finish())
elif command == "die":
    run, _ = start(directory)
    step_until_copied(run, 2)  # the first step has a shared checkpoint too
    os._exit(0)
else:
    run, _ = start(f"{directory}/run")
    while run.step < 4:
        time.sleep(1.2)  # so that the progress is noted
        step(run)
    time.sleep(1)
    (copies,) = Path("memory").iterdir()
    shutil.copytree(copies, f"{directory}/copies")
    os._exit(0)
