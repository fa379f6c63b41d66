"""What kills cost a job on several hosts whose file server has a slow link.

Run it through scripts/on-shared-fs. The systems take turns, and each meets the same kills.
docs/performance.md has the method.
"""

import argparse
import contextlib
import json
import math
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

HOSTS = ["host-a", "host-b", "host-c", "host-d"][: int(os.environ.get("HOST_COUNT", "2"))]
NAMES = {
    "local": "Relight, local copies",
    "shared": "Relight, shared only",
    "dcp": "DCP async_save",
}
# "The Llama 3 Herd of Models" (2024): 419 unexpected interruptions in 54 days on 2,048 hosts.
HOST_SECONDS_BETWEEN_FAILURES = 2048 * 54 * 86400 / 419
Event = dict[str, Any]


@dataclass
class Record:
    """The events of one system, launch by launch."""

    launches: list[list[Event]] = field(default_factory=list)

    def all_of(self, key: str) -> list[float]:
        return [event[key] for launch in self.launches for event in launch if key in event]

    def lost_steps(self, step_seconds: float) -> list[float]:
        """For each kill, with the share of the step that was under way."""
        lost = []
        for launch, later in zip(self.launches, self.launches[1:], strict=False):
            last = [event for event in launch if "step" in event or "resumed" in event][-1]
            under_way = min(1.0, (launch[-1]["killed"] - last["at"]) / step_seconds)
            lost.append(last.get("step", last.get("resumed")) + under_way - later[0]["resumed"])
        return lost

    def training_seconds(self) -> float:
        return float(sum(launch[-1]["killed"] - launch[0]["at"] for launch in self.launches))

    def stalled_share(self) -> float:
        return sum(self.all_of("stall_seconds")) / self.training_seconds()

    def resume_seconds(self) -> list[float]:
        return [launch[0]["resume_seconds"] for launch in self.launches if launch[0]["resumed"]]


def on(host: str, command: str) -> None:
    subprocess.run(["on", host, command], check=True)


def launch_and_kill(system: str, seconds: float, flags: argparse.Namespace) -> list[Event]:
    directory = Path(os.environ["SHARED"], system)
    # With local copies, the shared saves only guard against the loss of several hosts.
    every = flags.local_save_every if system == "local" else flags.save_every
    job = [sys.executable, Path(__file__).with_name("goodput_job.py"), system, "--dir", directory]
    job += ["--every", every, "--megabytes", flags.megabytes, "--step-seconds", flags.step_seconds]
    command = [str(word) for word in ["mpirun", "--host", ",".join(HOSTS), *job]]
    with (
        Path(os.environ["CLUSTER"], "goodput.log").open("w+") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as launcher,
    ):
        assert launcher.stdout
        first = launcher.stdout.readline()
        time.sleep(seconds if first else 0)
        if not first or launcher.poll() is not None:
            sys.exit(f"the job has failed:\n{Path(errors.name).read_text()}")
        killed = time.time()
        for process in json.loads(first)["processes"]:
            os.kill(process, signal.SIGKILL)
        # Now and then mpirun goes on waiting after its last rank was killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            launcher.wait(10)
        launcher.kill()
        lines = [first, *launcher.stdout]
    events = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}\n")]
    return [*events, {"killed": killed}]


def plot(records: dict[str, Record], path: Path) -> None:
    """Steps done over the time spent in training and resuming. Each drop is a kill."""
    curves = {}
    for system, record in records.items():
        clock, points = 0.0, []
        for launch in record.launches[:-1]:
            clock += launch[0]["resume_seconds"]
            steps = [event for event in launch if "step" in event or "resumed" in event]
            points += [
                (clock + event["at"] - launch[0]["at"], event.get("step", event.get("resumed")))
                for event in steps
            ]
            clock += launch[-1]["killed"] - launch[0]["at"]
        curves[system] = [*points, (clock, record.launches[-1][0]["resumed"])]
    right, top = (max(point[i] for line in curves.values() for point in line) for i in (0, 1))
    parts = [
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='380' font-family='sans-serif'"
        " font-size='13'><rect width='100%' height='100%' fill='white'/>",
        "<path d='M60 20V330H700' fill='none' stroke='black'/>",
        "<text x='380' y='370' text-anchor='middle'>seconds of training and resuming</text>",
        "<text transform='translate(16 175) rotate(-90)' text-anchor='middle'>step</text>",
    ]
    for tick in range(0, int(right) + 1, 10 * math.ceil(right / 80)):
        parts.append(
            f"<text x='{60 + 640 * tick / right:.0f}' y='348' text-anchor='middle'>{tick}</text>"
        )
    for tick in range(0, int(top) + 1, 10 * math.ceil(top / 60)):
        parts.append(
            f"<text x='54' y='{334 - 310 * tick / top:.0f}' text-anchor='end'>{tick}</text>"
        )
    for row, (system, color) in enumerate(
        zip(NAMES, ["#0072b2", "#009e73", "#d55e00"], strict=True)
    ):
        line = " ".join(
            f"{60 + 640 * x / right:.0f},{330 - 310 * y / top:.0f}" for x, y in curves[system]
        )
        parts.append(f"<polyline points='{line}' fill='none' stroke='{color}' stroke-width='2'/>")
        parts.append(
            f"<text x='75' y='{35 + 18 * row}' fill='{color}'>{escape(NAMES[system])}</text>"
        )
    path.write_text("\n".join([*parts, "</svg>\n"]))


def spread(numbers: list[float], digits: int) -> str:
    if not numbers:
        return "none"
    mean, least, most = (f"{f(numbers):.{digits}f}" for f in (statistics.fmean, min, max))
    return f"{mean} ({least} to {most})"


def project(system: str, record: Record, flags: argparse.Namespace, growth: float) -> str:
    """A model of the time in kept steps, if shared saves and loads take `growth` times as long."""
    between = HOST_SECONDS_BETWEEN_FAILURES / flags.model_hosts
    resume = statistics.fmean(record.resume_seconds())
    stalls = record.all_of("stall_seconds")
    if system == "local":
        lost = statistics.fmean(record.lost_steps(flags.step_seconds)) * flags.step_seconds
        stalled = record.stalled_share()
    else:
        save, resume = statistics.fmean(record.all_of("save_seconds")) * growth, resume * growth
        interval = max(save, math.sqrt(2 * max(stalls) * between))
        lost, stalled = interval / 2 + save, max(stalls) / interval
    cycle = between + resume + flags.model_restart_seconds
    return f"{100 * max(0.0, between - lost) * (1 - stalled) / cycle:.1f}%"


def report(records: dict[str, Record], flags: argparse.Namespace) -> None:
    print(
        "| | Steps lost to a kill | Stalled | Resume, s | Shared save, s | Longest stall, s |"
        " Model: the link grows with the hosts | Model: it does not |"
    )
    print("|---" * 8 + "|")
    for system, record in records.items():
        cells = [
            NAMES[system],
            spread(record.lost_steps(flags.step_seconds), 1),
            f"{100 * record.stalled_share():.1f}%",
            spread(record.resume_seconds(), 2),
            spread(record.all_of("save_seconds"), 1),
            f"{max(record.all_of('stall_seconds')):.3f}",
            project(system, record, flags, 1),
            project(system, record, flags, flags.model_hosts / len(HOSTS)),
        ]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--kills", type=int, default=6)
    add("--seconds-between-kills", type=float, default=24, help="on average")
    add("--megabytes", type=float, default=16, help="of state, on all hosts together")
    add("--megabits", type=int, default=12, help="a second, of the file server's link")
    add("--step-seconds", type=float, default=0.5)
    add("--save-every", type=int, default=1, help="steps; a save is skipped while one is in flight")
    add("--local-save-every", type=int, default=40, help="the same beside local copies")
    add("--model-hosts", type=int, default=1024)
    add("--model-restart-seconds", type=float, default=120, help="from a failure to the resume")
    add("--plot", type=Path, help="an SVG file")
    flags = parser.parse_args()
    subprocess.run(["limit-link", str(flags.megabits)], check=True)
    dice, records = random.Random(flags.seed), {system: Record() for system in NAMES}
    # The last launch only shows what the last kill has cost.
    for kill in range(flags.kills + 1):
        seconds = dice.uniform(0.5, 1.5) * flags.seconds_between_kills if kill < flags.kills else 0
        lost_host = dice.choice(HOSTS)
        for system in dice.sample(list(NAMES), len(NAMES)):
            records[system].launches.append(launch_and_kill(system, seconds, flags))
            if system == "local":
                on(lost_host, "rm -rf /dev/shm/relight-*")
            # What the dead job had sent goes on draining, and a new node has nothing cached.
            for host in HOSTS:
                on(
                    host,
                    "sync -f $SHARED; find $SHARED -type f"
                    " -exec dd if={} iflag=nocache count=0 status=none ';'",
                )
        print(f"launch {kill + 1} of {flags.kills + 1}", file=sys.stderr, flush=True)
    report(records, flags)
    if flags.plot:
        plot(records, flags.plot)


if __name__ == "__main__":
    main()
