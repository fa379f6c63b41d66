"""Runs all that needs a GPU, goes on after a failure, and ends with one table.

Each part is given five minutes. The table also has the parts of earlier calls, from the work
directory. `python` and `speed` install the wheel from dist/ unless Relight can be imported. `build`
needs MPI, a parallel HDF5 and the small libraries, from the system or under $STACK, and `cpp` needs
`build`. It takes 30 GB of GPU memory, 60 GB of host memory and 30 GB of disk.
"""

import argparse
import concurrent.futures
import dataclasses
import importlib.util
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
PARTS = ["python", "speed", "build", "cpp"]
SKIPPED = 77
PORTS = itertools.count(29510)


@dataclasses.dataclass
class Row:
    check: str
    result: str
    seconds: float
    detail: str


class Failed(Exception):
    pass


class Part:
    def __init__(self, name, flags):
        self.device, self.flags, self.rows = flags.device, flags, []
        self.on_gpu = flags.device == "cuda"
        self.work = flags.work / name
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir(parents=True)
        self.deadline = time.monotonic() + 60 * flags.minutes

    def check(self, name, *commands):
        """A command is a list of words, and may start with the status that it must end with."""
        log = self.work / (re.sub(r"\W+", "-", name) + ".log")
        start, result = time.monotonic(), "passed"
        try:
            for command in commands:
                expected, *words = command if isinstance(command[0], int) else (0, *command)
                status = self._run([str(word) for word in words], log)
                if status == SKIPPED:
                    result = "skipped"
                elif status != expected:
                    raise Failed(f"status {status}")
            detail = last_line(log) if result == "skipped" else ""
        except (Failed, OSError) as error:
            result, detail = "FAILED", f"{error}: {last_line(log)}"
            print(*lines_to_the_cause(log)[-25:], sep="\n")
        self.rows.append(Row(name, result, time.monotonic() - start, detail))
        print(f"{result}: {name}, in {log}", flush=True)
        return result == "passed"

    def skip(self, name, reason):
        self.rows.append(Row(name, "skipped", 0, reason))

    def _run(self, words, log):
        with log.open("a") as output:
            if time.monotonic() >= self.deadline:
                raise Failed("the part's time was up")
            job = subprocess.Popen(
                words, stdout=output, stderr=subprocess.STDOUT, cwd=ROOT, start_new_session=True
            )
            try:
                return job.wait(self.deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                raise Failed("it ran out of time") from None
            finally:
                end(job)


def end(job):
    """A launcher gets a moment to end its ranks, which may be in sessions of their own."""
    for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGKILL):
        if job.poll() is None:
            os.killpg(job.pid, number)
            time.sleep(3)
    job.wait()


def lines_to_the_cause(log):
    """What a launcher adds after its rank's error says little."""
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    ends = (
        n for n, line in enumerate(lines, 1) if re.search(r"[Ee]rror\b:|FAILED|skipped: ", line)
    )
    return lines[: next(ends, None)]


def last_line(log):
    return "".join(lines_to_the_cause(log)[-1:]).strip()[:110]


def with_package(part):
    if importlib.util.find_spec("relight"):
        return True
    site = part.flags.work / "site"
    shutil.rmtree(site, ignore_errors=True)
    for name, folder in [("PYTHONPATH", site), ("PATH", site / "bin")]:
        os.environ[name] = os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site]
    return part.check("install the wheel", [*pip, "--find-links", ROOT / "dist", "relight"])


def torchrun(ranks, *words):
    """Several run at once, and may share a network."""
    return ["scripts/torchrun-local", ranks, f"--master-port={next(PORTS)}", *words]


def check_python(part):
    if not with_package(part):
        return
    # NCCL wants a GPU for each rank. Under gloo, two may share one.
    ranks = min(torch.cuda.device_count(), 2) if part.on_gpu else 2
    native = "nccl" if part.on_gpu else "gloo"

    def job(variant, ranks=1, backend=native):
        flags = [variant, part.device, backend, part.work / f"{variant}-{ranks}-{backend}"]
        return torchrun(ranks, "tests/gpu/job.py", *flags)

    example = ["examples/train.py", "--data", "docs/usage.md", "--device", part.device, "--async"]
    example += ["--dir", part.work / "example", "model.layers=1"]
    check_it = ["relight", "check", "--steps", 4, "--"]
    alone = [sys.executable, "tests/gpu/job.py", "contexts", part.device, native]
    checks = {
        "relight check of the example": [*check_it, *torchrun(ranks, *example)],
        f"DDP on {ranks} ranks over {native}": job("ddp", ranks),
        f"FSDP2 on {ranks} ranks over {native}": job("fsdp", ranks),
        f"dropout on DTensors on {ranks} ranks": job("dtensor", ranks),
        "mixed precision with a scaler": job("scaler"),
        "a fused optimizer": job("fused"),
        "a step in a captured graph": job("graph"),
        "views, and a busy stream": job("views"),
        "no context on another GPU": [*alone, part.work / "contexts"],
    }
    if part.on_gpu:
        checks["DDP on 2 ranks over gloo"] = job("ddp", 2, "gloo")
    with concurrent.futures.ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 4, 1)) as pool:
        list(pool.map(part.check, checks, checks.values()))


def check_speed(part):
    figures = part.work / "figures.json"
    size = ["--gigabytes", 8] if part.on_gpu else ["--gigabytes", 0.05, "--rounds", 1]
    command = [sys.executable, "benchmarks/device.py", "--device", part.device, *size]
    command += ["--dir", part.work, "--json", figures]
    has_ended = with_package(part) and part.check("the benchmark from Python", command)
    seconds = json.loads(figures.read_text()) if figures.exists() else {}
    for name, time_taken in seconds.items():
        part.rows.append(Row(name, "measured", 0, f"{time_taken * 1e3:.1f} ms"))
    if not has_ended:
        return
    link = seconds["pinned copy"]
    limits = {
        "overlapped stall, in ms": (seconds["overlapped stall"] * 1e3, 10),
        "stall over the pinned copy": (seconds["stall"] / link, 1.15),
        "save over the disk or the link": (seconds["save"] / max(seconds["write"], link), 1 / 0.9),
        "load over the disk or the link": (seconds["load"] / max(seconds["read"], link), 1 / 0.9),
    }
    for name, (figure, most) in limits.items():
        verdict = "passed" if figure <= most else "FAILED"
        result = verdict if part.on_gpu else "measured"
        part.rows.append(Row(name, result, 0, f"{figure:.2f}, of at most {most:.2f}"))


def check_build(part):
    stack, build = os.environ.get("STACK", ""), part.flags.work / "cmake"
    # Without a GPU, LibTorch would set up for every architecture that it knows.
    configure = ["env", "TORCH_CUDA_ARCH_LIST=7.5+PTX", "cmake", "-S", ROOT, "-B", build]
    configure += ["-G", "Ninja", "-DRELIGHT_WITH_CUDA=ON", "-DCMAKE_UNITY_BUILD=ON"]
    configure += [f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path};{stack}"]
    configure += [f"-DMPI_HOME={stack}", f"-DHDF5_ROOT={stack}"] if stack else []
    programs = ["relight", "relight-train", "relight_device_tests", "relight_cuda_tests"]
    make = ["cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)), "--target"]
    part.check("build the C++ programs", configure, [*make, *programs])


def check_cpp(part):
    programs = part.flags.programs or part.flags.work / "cmake/bin"
    needs = ["env", "RELIGHT_TEST_NEEDS_GPU=1"] if part.on_gpu else []

    def mpirun(ranks, *words):
        return [*needs, "scripts/mpirun-local", ranks, *words]

    tests = {"LibTorch": programs / "relight_device_tests", "CUDA": programs / "relight_cuda_tests"}
    for ranks in (1, 2):
        for name, program in tests.items():
            part.check(
                f"{name}'s tests on {ranks} ranks", mpirun(ranks, program, "--gtest_brief=1")
            )
        train = mpirun(ranks, programs / "relight-train", "--device", part.device, "--steps", 12)
        train += ["--data", "docs/usage.md", "--save-every", 2, "--shard-optimizer", "--dir"]
        calm, stopped = part.work / f"calm-{ranks}", part.work / f"stopped-{ranks}"
        part.check(
            f"a resume with dropout on {ranks} ranks",
            [*train, calm],
            [75, *train, stopped, "--async", "--stop-after", 7],
            [*train, stopped, "--async", "--require-exact"],
            [programs / "relight", "diff", calm, stopped],
        )
    if not part.on_gpu:
        part.skip("compute-sanitizer", "it needs a GPU")
        return
    # Some of the tests make CUDA calls fail on purpose.
    sanitize = mpirun(1, "compute-sanitizer", "--error-exitcode", 1, "--report-api-errors", "no")
    some = "--gtest_filter=DeviceModes.*/direct:*Digest*"
    part.check(
        "compute-sanitizer", [*sanitize, tests["CUDA"]], [*sanitize, tests["LibTorch"], some]
    )


def print_table(work):
    """Returns whether all has passed."""
    print("\n| Part | Check | Result | Seconds | |\n|---|---|---|---|---|")
    results = []
    for name in PARTS:
        file = work / f"{name}.json"
        rows = [Row(**row) for row in json.loads(file.read_text())] if file.exists() else []
        for row in rows or [Row("", "not run", 0, "")]:
            detail = row.detail.replace("|", "/")
            print(f"| {name} | {row.check} | {row.result} | {row.seconds:.0f} | {detail} |")
            results.append(row.result)
    return "FAILED" not in results


def main():
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all"
    )
    parser.add_argument(
        "--device", default="cuda", choices=["cuda", "cpu"], help="cpu is a rehearsal"
    )
    parser.add_argument("--work", type=Path, default=ROOT / "build-gpu")
    parser.add_argument("--minutes", type=float, default=5, help="for each part")
    parser.add_argument("--programs", type=Path, help="a folder of programs that `cpp` is to use")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    if flags.device == "cuda" and not torch.cuda.is_available() and flags.parts != ["build"]:
        parser.error("PyTorch sees no GPU")
    flags.work, flags.programs = flags.work.resolve(), flags.programs and flags.programs.resolve()
    if stack := os.environ.get("STACK"):
        os.environ["PATH"] += f"{os.pathsep}{stack}/bin"
        os.environ["MPIEXEC"] = f"{stack}/bin/mpirun"
    os.environ.update(RELIGHT_LOG="warning", CUBLAS_WORKSPACE_CONFIG=":4096:8")
    os.environ.update(PYTHON=sys.executable, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    where = (
        torch.cuda.get_device_name()
        if flags.device == "cuda" and torch.cuda.is_available()
        else "the CPU"
    )
    checks = dict(zip(PARTS, [check_python, check_speed, check_build, check_cpp], strict=True))
    for name in flags.parts or PARTS:
        part = Part(name, flags)
        checks[name](part)
        rows = [dataclasses.asdict(row) for row in part.rows]
        (flags.work / f"{name}.json").write_text(json.dumps(rows))
    print(f"\nOn {where}, with PyTorch {torch.__version__}:")
    return 0 if print_table(flags.work) else 1


if __name__ == "__main__":
    sys.exit(main())
