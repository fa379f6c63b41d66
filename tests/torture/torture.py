"""Runs the fault campaigns from a seed, and prints what they did. docs/reliability.md has more."""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from oracle import check_run
from power_loss import Disk, put_on_disk, read_log

ROOT = Path(__file__).resolve().parents[2]
JOB = Path(os.environ.get("RELIGHT_BIN", ROOT / "build/bin")) / "torture-job"
MODES = {
    "direct": {"io": "direct", "background": False},
    "gather": {"io": "gather", "background": False},
    "collective": {"io": "collective", "background": False},
    "direct, background": {"io": "direct", "background": True},
    "gather, background": {"io": "gather", "background": True},
}
# Else mpirun waits a second before it kills the ranks that are left.
ENVIRONMENT = os.environ | {
    "RELIGHT_LOG": "warning",
    "PRTE_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


def command(name, arguments, ranks=2):
    arguments = {"promote_every": 0, "hang_seconds": 600} | arguments
    return [
        ROOT / "scripts/mpirun-local",
        str(ranks),
        JOB,
        name,
        json.dumps(arguments, default=str),
    ]


def launch(words, may_hang=False):
    """The job's lines, and whether it has ended in order."""
    job = subprocess.run(words, capture_output=True, text=True, env=ENVIRONMENT, timeout=1800)
    assert job.returncode == 0 or (may_hang and "has hung" in job.stderr), (
        f"{words}\n{job.stdout[-500:]}{job.stderr[-3000:]}"
    )
    return [
        json.loads(line) for line in job.stdout.splitlines() if line.startswith("{")
    ], job.returncode == 0


def kill_once(directory, mode, dice):
    """Returns what the ranks had said."""
    words = command(
        "run_until_killed", mode | {"directory": directory, "promote_every": dice.choice([0, 0, 9])}
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, text=True, env=ENVIRONMENT, **pipes) as job:
        watchdog = threading.Timer(120, job.terminate)
        watchdog.start()
        ranks = sorted(
            (json.loads(job.stdout.readline()) for _ in range(2)), key=lambda line: line["rank"]
        )
        print(file=job.stdin, flush=True)
        time.sleep(dice.uniform(0, dice.choice([0.05, 0.2])))
        for victim in dice.choice([ranks, ranks[:1], ranks[1:]]):
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim["process"], signal.SIGKILL)
        said, errors = job.stdout.read(), job.stderr.read()
        assert watchdog.is_alive(), "the job hung"
        watchdog.cancel()
    assert "FINDING" not in errors and "relight: warning" not in errors, errors
    return [
        json.loads(line)
        for line in said.splitlines()
        if line.startswith("{") and line.endswith("}")
    ]


def kills(folder, mode, dice, share):
    counts, committed = Counter(), 0
    for number in range(max(2, round(200 * share))):
        if number % 25 == 0:  # so that fresh starts are hit too
            directory, committed, has_links = folder / str(number), 0, False
        lines = kill_once(directory, mode, dice)
        resumed = [line["resumed"] for line in lines if "resumed" in line]
        assert all(step >= committed for step in resumed), f"resumed {resumed} after {committed}"
        committed = max([committed, *resumed, *(line.get("committed", 0) for line in lines)])
        has_links = has_links or any("committed" in line for line in lines)
        check_run(directory, committed, has_links)
        counts["while saving" if resumed else "while resuming"] += 1
    (line,), _ = launch(command("resume_each", mode | {"directories": [directory]}))
    assert line["resumed"] >= committed
    return counts


def must_fail(hit, is_collective):
    """Whether the call is for a checkpoint's own bytes or name."""
    call, name = hit.split(" ", 1)
    # MPI-IO hides errors, so there the bytes are read back and synced again.
    checked = (
        ("fallocate", "rename") if is_collective else ("fallocate", "rename", "write", "fsync")
    )
    return call in checked and "step-" in name


def failing_calls(folder, mode, dice, share):
    counts, is_collective = Counter(), mode["io"] == "collective"
    errors, hiccups = ("ENOSPC", "EDQUOT", "EIO"), ("EINTR", "short")
    cases, stride = [(fault, rank) for fault in errors + hiccups for rank in (0, 2)], 1
    if share < 1:
        cases = [(dice.choice(errors), 0), (dice.choice(errors), 2), (dice.choice(hiccups), 0)]
        stride = 4
    hit, refused = set(), set()
    for fault, rank in cases:
        arguments = mode | {"directory": folder / "run", "fault": fault, "rank": rank}
        arguments |= {"stride": stride, "hang_seconds": 5}
        first, in_order = dice.randrange(stride), False
        while not in_order:
            # On three ranks, since OMPIO has no aggregators on two.
            words = command("fail_each_call", arguments | {"first": first}, 3)
            lines, in_order = launch(words, may_hang=is_collective)
            for line in (line for line in lines if "hit" in line):
                if fault in errors:
                    assert line["error"] or not must_fail(line["hit"], is_collective), line
                else:
                    assert is_collective or not line["error"], line
                hit.add(line["hit"].split()[0])
                refused |= {line["hit"]} if line["error"] else set()
                counts["the same error" if line["error"] else "carried on"] += 1
            if not in_order:
                check_run(folder / "run", 3, has_links=True)
                counts["aborted in time"] += 1
                first = max(line.get("starting", 0) for line in lines) + stride
    assert refused, "no fault has reached the save"
    if share >= 1:
        assert hit >= {"write", "fsync", "rename", "link", "unlink"}, hit
        assert "fsync run" in refused, "the directory's sync went unchecked"
    return counts


def full_disk(folder, mode, dice, share):
    mount = 'mount -t tmpfs -o size=8m small "$0" && exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    if subprocess.run([*private, "true"], capture_output=True).returncode != 0:
        assert share < 1, "this user may not mount a tmpfs"
        return Counter({"skipped, since this user may not mount a tmpfs": 1})
    # Page by page around the size of a checkpoint, where the small files after it fail.
    rooms = [4096 * pages for pages in (*range(0, 150, 10), *range(150, 180), 400)]
    rooms = rooms if share >= 1 else [0, *dice.sample(rooms, 2)]
    lines, _ = launch(
        private + command("fill_the_disk", mode | {"directory": folder, "rooms": rooms})
    )
    assert lines[0]["error"] and all("No space" in line["error"] for line in lines if line["error"])
    return Counter("the same error" if line["error"] else "carried on" for line in lines)


def power_cuts(folder, mode, dice, share):
    root, log = folder / "disk", folder / "log"
    root.mkdir()
    launch(
        command(
            "record_calls", mode | {"root": root, "log": log, "stops": [4, 6], "promote_every": 5}
        )
    )
    disk, committed, states, prefixes = Disk(root), 0, {}, 0
    choices = {"none": lambda: False, "all": lambda: True, "some": lambda: dice.random() < 0.5}
    for record in read_log(log):
        committed = max(committed, record.get("committed", 0))
        if "call" in record:
            disk.apply(record)
        prefixes += 1
        for names, writes in [("none", "none"), ("all", "none"), ("some", "some")]:
            states[disk.after_cut(choices[names], choices[writes])] = committed

    # With nothing lost, the replay must give the real files, or calls went unrecorded.
    put_on_disk(disk.after_cut(choices["all"], choices["all"]), folder / "whole")
    real, replayed = (
        {p.name: p.read_bytes() for p in top.glob("runs/a/*.h5")}
        for top in (root, folder / "whole")
    )
    assert real == replayed and committed == 6

    chosen = list(states.items())
    chosen = chosen if share >= 1 else dice.sample(chosen, 15)
    for first in range(0, len(chosen), 100):
        batch = chosen[first : first + 100]
        runs = [folder / f"cuts/{number}/runs/a" for number in range(len(batch))]
        for run, (state, committed) in zip(runs, batch, strict=True):
            put_on_disk(state, run.parents[1])
            check_run(run, committed, has_links=committed > 0)
        lines, _ = launch(command("resume_each", mode | {"directories": runs}))
        assert all(line["resumed"] >= step for line, (_, step) in zip(lines, batch, strict=True))
        shutil.rmtree(folder / "cuts")
    return Counter({"prefixes": prefixes, "distinct disks resumed": len(chosen)})


def damage(folder, mode, dice, share):
    arguments = {
        "directory": folder,
        "seed": dice.getrandbits(60),
        "count": max(40, round(2000 * share)),
    }
    lines, _ = launch(command("damage_at_random", mode | arguments))
    return Counter(f"{line['refused']}s refused" for line in lines)


CAMPAIGNS = {run.__name__: run for run in (kills, failing_calls, full_disk, power_cuts, damage)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "campaigns", nargs="*", help=f"some of {', '.join(CAMPAIGNS)}; by default all"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--slice", action="store_true", help="only a little of each")
    flags = parser.parse_args()
    for name in flags.campaigns or CAMPAIGNS:
        total = Counter()
        for label, mode in MODES.items():
            dice = random.Random(f"{flags.seed} {name} {label}")
            # With all that a directory's name may trip on.
            folder = Path(tempfile.mkdtemp(prefix='torture: Zoë\'s "run" ')).resolve()
            try:
                counts = CAMPAIGNS[name](folder, mode, dice, 0.015 if flags.slice else 1)
            except BaseException:
                print(f"{name}, {label}: failed; its files are in {folder}", file=sys.stderr)
                raise
            shutil.rmtree(folder)
            print(f"  {name}, {label}: {dict(counts)}", flush=True)
            total += counts
        print(f"{name}: {dict(total)}", flush=True)


if __name__ == "__main__":
    main()
