"""Trains on this project's own text, kills a second run midway, and compares the two."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import h5py

ROOT = Path(__file__).resolve().parent.parent
STEPS = 160
SAVE_EVERY = 40


def say(text: str) -> None:
    print(text, flush=True)


def train_command(ranks: int, directory: Path, text: Path, *flags: object) -> list[str]:
    words = [ROOT / "scripts/mpirun-local", ranks, "relight-train", "--dir", directory]
    words += ["--data", text, "--save-every", SAVE_EVERY, "--shard-optimizer"]
    words += ["--keep-last", 2, "--promote-every", 2, *flags]
    return [str(word) for word in words]


def ranks_of(launcher: int) -> list[int]:
    """The processes that a launcher has started."""
    ranks = []
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{launcher}\n" in status.read_text():
                ranks.append(int(status.parent.name))
        except OSError:
            continue  # it has ended meanwhile
    return ranks


def kill_when_traced(command: list[str], trace: Path, step: int) -> None:
    """Runs the job until rank 0 has traced `step`, and then SIGKILLs its ranks."""
    job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    log = trace / "rank-0.txt"
    while job.poll() is None and not (log.exists() and f"\n{step} " in log.read_text()):
        time.sleep(0.005)
    ranks = ranks_of(job.pid)
    # All are stopped first, so that the launcher cannot reap one whose turn is still to come.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for rank in ranks:
            os.kill(rank, number)
    messages = job.communicate()[1]
    if not ranks:
        sys.exit(f"The job ended before it could be killed:\n{messages}")
    say("\n".join(line for line in messages.splitlines() if line.startswith("relight")))
    say(f"SIGKILL to {len(ranks)} ranks, at about step {step}")


def sampler_of(path: Path) -> dict[str, int]:
    with h5py.File(path) as file:
        return dict(json.loads(file["meta/values"][()])["sampler"])


def times_seen(trace: Path, epoch: int) -> Counter[int]:
    lines = [line.split() for log in trace.iterdir() for line in log.read_text().splitlines()]
    return Counter(int(index) for _, in_epoch, index in lines if int(in_epoch) == epoch)


def main(work: Path) -> None:
    text = work / "relight.txt"
    sources = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    sources += sorted(ROOT.glob("include/relight/*.hpp"))
    text.write_bytes(b"".join(source.read_bytes() for source in sources))
    calm, killed, trace = work / "calm", work / "killed", work / "trace"

    say(f"\n1. A run that nobody disturbs: {STEPS} steps on 4 ranks")
    subprocess.run(train_command(4, calm, text, "--steps", STEPS, "--trace", trace), check=True)

    say("\n2. The same run, killed midway")
    command = train_command(4, killed, text, "--steps", STEPS, "--trace", work / "killed-trace")
    kill_when_traced(command, work / "killed-trace", 2 * SAVE_EVERY + 10)

    say("\n3. The same command again")
    subprocess.run(command, check=True)
    if subprocess.run(["relight", "diff", calm, killed]).returncode != 0:
        sys.exit("The two final checkpoints DIFFER.")
    say("Every tensor, value and generator of the two final checkpoints is equal, bit for bit.")

    place = sampler_of(killed / "last.h5")
    epoch, size, done = place["epoch"], place["size"], place["samples"]
    say(f"\n4. On with 3 ranks, {done} samples into the {size} of epoch {epoch}")
    steps = STEPS + (size - done) // place["global_batch"] + 1
    command = train_command(3, killed, text, "--steps", steps, "--trace", trace, "--lenient")
    subprocess.run(command, check=True)
    if times_seen(trace, epoch) != Counter(range(size)):
        sys.exit("Samples were REPEATED OR SKIPPED.")
    say(f"Each sample of epoch {epoch} came once: {done} on 4 ranks, then {size - done} on 3.")

    say("\n5. What the run has kept")
    subprocess.run(["relight", "ls", killed], check=True)

    say("\n6. With 12 streams: one run on 2 ranks, and another on 4, then 3, then 1, then 2")
    flags = ["--streams", 12, "--steps", 24, "--lenient", "--require-exact"]
    subprocess.run(train_command(2, work / "fixed", text, *flags), check=True)
    for ranks, step in [(4, 6), (3, 12), (1, 18), (2, 24)]:
        say(f"On {ranks} until step {step}")
        subprocess.run(
            train_command(ranks, work / "elastic", text, *flags, "--steps", step), check=True
        )
    only = ["--only", "model", "--only", "optimizer"]
    if subprocess.run(["relight", "diff", work / "fixed", work / "elastic", *only]).returncode != 0:
        sys.exit("The two runs DIFFER.")
    say("The weights and the optimizer have the same bits, whatever the ranks.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="relight-demo-") as scratch:
        main(Path(scratch))
