"""scripts/gpu-check, with the CPU as the device."""

import subprocess

from jobs import BIN, ROOT


def rehearse(tmp_path, *words):
    command = [ROOT / "scripts/gpu-check", "--device", "cpu", "--work", tmp_path, *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=800)
    rows = [line.split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")]
    return done, {row[1]: row[2] for row in rows[1:]}


def test_it_goes_on_after_a_failure_and_keeps_earlier_parts_in_its_table(tmp_path):
    done, results = rehearse(tmp_path, "speed")
    assert done.returncode == 0, done.stdout + done.stderr
    assert results["overlapped stall"] == results["DCP's load"] == "measured"

    programs = tmp_path / "programs"
    programs.mkdir()
    for name in ("relight", "relight-train"):
        (programs / name).symlink_to(BIN / name)
    done, results = rehearse(tmp_path, "cpp", "--programs", programs)
    assert done.returncode == 1 and results["LibTorch's tests on 1 ranks"] == "FAILED"
    assert results["a resume with dropout on 2 ranks"] == "passed" and "stall" in results


def test_a_part_ends_when_its_time_is_up(tmp_path):
    done, results = rehearse(tmp_path, "python", "--minutes", "0.005")
    assert done.returncode == 1 and results["a fused optimizer"] == "FAILED"
    assert "ran out of time" in done.stdout and "time was up" in done.stdout


def test_its_job_with_a_graph_passes(tmp_path):
    job = [ROOT / "tests/gpu/job.py", "graph", "cpu", "gloo", tmp_path / "run"]
    subprocess.run([ROOT / "scripts/torchrun-local", "1", *job], check=True, timeout=200)
