"""Kills ranks, the server and links at random moments of a job that saves without a pause.

Run it through scripts/on-shared-fs. docs/reliability.md says what is checked.
"""

import argparse
import random
import signal
import time
from collections import Counter

from cluster import HOSTS, SHARED, Job, dead_server, pulled_cable, steps_in

MODES = [("auto", False), ("auto", True), ("gather", False), ("collective", False)]


def kill_ranks(job, dice):
    ranks = range(len(job.processes))
    job.signal(signal.SIGKILL, dice.choice([ranks, [0], ranks[1:]]))


def kill_server(job, dice):
    with dead_server():
        time.sleep(dice.uniform(0, 1))


def pull_cable(job, dice):
    with pulled_cable(dice.choice(HOSTS)):
        time.sleep(dice.uniform(0, 2))


def save_again(job):
    """After a fault that has spared its ranks, a job must go on. Returns the step that it saves."""
    earlier = [job.lines.get() for _ in range(job.lines.qsize())]
    assert None not in earlier, f"the job has ended:\n{job.log()}"
    if any("error" in answer for answer in earlier):
        job.send("step_for_ever")
    # The news of the fault may still be on its way, and a background save's comes a step late.
    for _ in range(3):
        answer = job.answer()
        if "saved" in answer:
            return answer["saved"]
        job.send("step_for_ever")
    raise AssertionError(f"the job does not recover: {answer}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=200)
    flags = parser.parse_args()
    dice, counts = random.Random(flags.seed), Counter()
    run, committed, hosts = SHARED / "campaign", 0, HOSTS
    for number in range(flags.kills):
        io, background = dice.choice(MODES)
        fault = dice.choice([kill_ranks, kill_ranks, kill_server, pull_cable])
        # Not often, since each takeover by another host waits for the dead job's silence.
        hosts = hosts[::-1] if dice.random() < 0.1 else hosts
        print(f"{number + 1}: {fault.__name__}, {io}, from step {committed}", flush=True)
        with Job(run, dice.choice([2, 3, 4]), hosts, io=io, background=background) as job:
            resumed = job.ask("resume")
            assert resumed.get("step", -1) >= committed, f"{resumed} after {committed}"
            job.send("step_for_ever")
            time.sleep(dice.uniform(0, 0.6))
            fault(job, dice)
            if fault is not kill_ranks:
                committed = save_again(job)
                job.signal(signal.SIGKILL)
            saved = [answer.get("saved", 0) for answer in job.remaining_answers()]
        committed = max([committed, resumed["step"], *saved])
        assert max(steps_in(run), default=0) >= committed, f"step {committed} is lost"
        counts[fault.__name__] += 1
    print(f"{dict(counts)}, and step {committed} is whole")


if __name__ == "__main__":
    main()
