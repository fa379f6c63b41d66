"""Kills ranks and whole hosts at random moments of a job with local copies, and of its drains.

Run it through scripts/on-shared-fs, with HOST_COUNT=4. docs/reliability.md says what is checked.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import struct
import subprocess
import time
from collections import Counter
from pathlib import Path

from cluster import ALL_HOSTS, PATIENCE, ROOT, SHARED, Job, is_alive, step_of, wait_until

# Enough for a stripe on each of four hosts.
ROW_BYTES = 3_200_001


def memory_of(host):
    process = Path(os.environ["CLUSTER"], f"{host}.pid").read_text().strip()
    return Path(f"/proc/{process}/root/dev/shm")


def files_on(host):
    return list(memory_of(host).glob("relight-*/*"))


def cut_power(host):
    """The host is back at once, with nothing in its memory."""
    for path in files_on(host):
        path.unlink(missing_ok=True)


def covered_steps(run, hosts):
    """Worked out from the parts' trailers, without Relight."""
    lease_file = run / "local-copies.json"
    lease = json.loads(lease_file.read_text()) if lease_file.exists() else {"token": ""}
    missing = {}
    for path in (path for host in hosts for path in files_on(host) if path.suffix == ".part"):
        with path.open("rb") as file:
            file.seek(-12, os.SEEK_END)
            (length,) = struct.unpack("<Q", file.read(8))
            file.seek(-12 - length, os.SEEK_END)
            part = json.loads(file.read(length))
        label, stripes = part["label"], range(-(-part["file_bytes"] // 2**22))
        if lease["token"] and (
            label["lease"] == lease["token"] or label["id"] == lease["inherited"]
        ):
            parts = {stripe // part["run"] % part["hosts"] for stripe in stripes}
            missing.setdefault((label["step"], label["id"]), parts).discard(part["part"])
    return [step for (step, _), parts in missing.items() if not parts]


def newest_shared(run):
    steps = [int(path.stem.removeprefix("step-")) for path in run.glob("**/step-??????????.h5")]
    return max(steps, default=0)


def expected_step(run, hosts):
    return max([newest_shared(run), *covered_steps(run, hosts)])


def start_drain(run, hosts):
    on_each = f'for host in {" ".join(hosts)}; do on $host "$@" & done; wait'
    drain = f"{ROOT}/build/bin/relight drain {run} --wait 100 -- bash -c '{on_each}' -"
    return subprocess.Popen(
        ["on", hosts[0], drain], stdout=subprocess.PIPE, text=True, start_new_session=True
    )


class Campaign:
    def __init__(self, seed):
        self.dice, self.counts = random.Random(seed), Counter()
        self.run = SHARED / f"local-{seed}"
        self.hosts = ALL_HOSTS

    def choose_hosts(self):
        # Rank 0 seldom moves, since each takeover by another host waits for the dead job's silence.
        first = self.dice.choice(ALL_HOSTS) if self.dice.random() < 0.02 else self.hosts[0]
        others = [host for host in ALL_HOSTS if host != first]
        self.hosts = (first, *self.dice.sample(others, self.dice.choice([0, 1, 2, 2, 3, 3, 3])))

    def start_job(self):
        self.choose_hosts()
        return Job(
            self.run,
            max(len(self.hosts), self.dice.choice([1, 4])),
            self.hosts,
            local=True,
            save_every=self.dice.choice([7, 25]),
            background=self.dice.random() < 0.7,
            row_bytes=ROW_BYTES,
        )

    def resume(self, job):
        expected, shared = expected_step(self.run, self.hosts), newest_shared(self.run)
        answer = job.ask("resume")
        assert answer == {"step": expected}, f"{answer}, not {expected}:\n{job.log()}"
        self.counts["local resumes" if expected > shared else "shared resumes"] += 1

    def parts(self):
        return {path for path in files_on(self.hosts[0]) if path.suffix == ".part"}

    def lose_hosts(self):
        lost = self.dice.sample(self.hosts, min(len(self.hosts), self.dice.choice([0, 0, 1, 1, 2])))
        for host in lost:
            cut_power(host)
        self.counts["hosts lost"] += len(lost)

    def kill_job(self):
        shared = newest_shared(self.run)
        with self.start_job() as job:
            if self.dice.random() < 0.25:
                job.send("resume")
                time.sleep(self.dice.uniform(0, 0.25))
                self.counts["kills in a resume"] += 1
            else:
                self.resume(job)
                before = self.parts()
                job.send("step_for_ever")
                # However slow the machine is, most kills are to come after the first copy.
                if self.dice.random() < 0.8:
                    wait_until(lambda: self.parts() - before, "a copy")
                time.sleep(self.dice.uniform(0, 0.4))
                self.counts["kills in training"] += 1
            ranks = range(len(job.processes))
            job.signal(signal.SIGKILL, self.dice.choice([ranks, [self.dice.choice(ranks)]]))
            answers = job.remaining_answers()
        wait_until(lambda: not any(map(is_alive, job.processes)), "the end of the ranks")
        assert not [answer for answer in answers if "error" in answer], answers
        assert newest_shared(self.run) >= max([shared, *(a.get("saved", 0) for a in answers)])
        self.lose_hosts()

    def kill_drain(self):
        with start_drain(self.run, self.hosts) as drain:
            time.sleep(self.dice.uniform(0, 0.3))
            is_running = drain.poll() is None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(drain.pid, signal.SIGKILL)
            drain.communicate(timeout=PATIENCE)
        self.counts["kills in a drain" if is_running else "drains"] += 1
        self.lose_hosts()

    def drain(self):
        expected = expected_step(self.run, self.hosts)
        with start_drain(self.run, self.hosts) as drain:
            told = drain.communicate(timeout=PATIENCE)[0]
        assert drain.returncode in (0, 1) and newest_shared(self.run) == expected, told
        assert drain.returncode == 1 or not any(map(files_on, self.hosts)), told
        self.counts["drains"] += 1

    def finish(self):
        with self.start_job() as job:
            self.resume(job)
            job.ask("step")
            assert job.ask("finish") == {"status": 0}
        assert not any(map(files_on, self.hosts))
        self.counts["jobs that ended well"] += 1

    def check_shared_files(self):
        for path in self.run.glob(f"**/step-{newest_shared(self.run):010}.h5"):
            assert step_of(path) == newest_shared(self.run)

    def has_done(self, kills):
        """A short campaign goes on for a while if chance has spared it every local resume."""
        done = sum(count for what, count in self.counts.items() if "kills" in what)
        return done >= (kills if self.counts["local resumes"] else 5 * kills)

    def go(self, kills):
        self.finish()
        while not self.has_done(kills):
            self.kill_job()
            after = self.dice.choices(
                [None, self.kill_drain, self.drain, self.finish], [15, 3, 1, 1]
            )
            if after[0]:
                after[0]()
                self.check_shared_files()
            print(dict(self.counts), flush=True)
        self.finish()
        self.check_shared_files()
        return self.counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=500)
    flags = parser.parse_args()
    print(f"no finding in {dict(Campaign(flags.seed).go(flags.kills))}")
