"""The relight command, started as on a login node."""

import fcntl
import json
import os
import pty
import shutil
import subprocess

import h5py
import pytest

from jobs import BIN, probe


def relight(*arguments, status=0):
    done = subprocess.run([BIN / "relight", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def ask(*arguments, status=0):
    command = [BIN / "relight", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def make_run(directory, losses, last=0, ranks=2, lr=0.1, weights=100, recovery=False):
    config = {"model": {"type": "toy\x1b[31m"}, "lr": lr}
    given = {"directory": directory, "losses": losses, "last": last, "config": config}
    probe("state_probe", "make_run", {**given, "weights": weights, "recovery": recovery}, ranks)
    return directory


def step_file(run, step):
    return run / f"step-{step:010}.h5"


def steps_of(run):
    return [checkpoint["step"] for checkpoint in ask("ls", run)["checkpoints"]]


def damage(path, dataset):
    with h5py.File(path) as file:
        offset = file[dataset].id.get_offset()
    with open(path, "r+b") as file:
        file.seek(offset + 5)
        file.write(b"\xaa")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("original"), [0.5, 0.2, 0.4, 0.3, None], last=3)


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my run@home é")


def test_it_needs_no_libtorch_and_has_help():
    assert "torch" not in subprocess.check_output(["ldd", BIN / "relight"], text=True)
    for command in ["ls", "show", "log", "verify", "diff", "why", "pin", "unpin", "rollback", "gc"]:
        assert command in relight("--help")
        assert "--json" in relight(command, "--help")


def test_the_version_names_the_build():
    assert f"and parallel HDF5 {h5py.version.hdf5_version})" in relight("--version")


def test_ls_draws_the_metric_what_is_kept_and_the_restarts(run):
    events = run / "events.jsonl"
    start = {"version": 1, "event": "start", "time": "then", "step": 3}
    by_hand = start | {"event": "save", "generation": "first"}
    events.write_text(f"{events.read_text()}{json.dumps(start)}\n{json.dumps(by_hand)}\n")
    chart = [line[12:] for line in relight("ls", run, "--plot").split("\n\n")[1].splitlines()[1:]]
    marks = {
        (round(column / 63 * 5), 9 - row): mark
        for row, line in enumerate(chart)
        for column, mark in enumerate(line)
        if mark != " "
    }
    restart = {(3, row): "|" for row in range(10)}
    assert marks == restart | {(1, 9): ".", (2, 0): "*", (3, 6): "o", (4, 3): "o"}
    drawn = ask("ls", run, "--plot")
    assert drawn["restarts"] == [3]
    assert [save["step"] for save in drawn["saves"] if save["kept"]] == steps_of(run)
    events.unlink()
    assert [save["step"] for save in ask("ls", run, "--plot")["saves"]] == steps_of(run)


def test_ls_says_why_each_is_kept(run):
    shutil.copy(step_file(run, 2), run / "copy.h5")
    listing = ask("ls", run)
    assert [(c["step"], c["ranks"], c["kept_because"]) for c in listing["checkpoints"]] == [
        (2, 2, ["best"]),
        (3, 2, ["last 3"]),
        (4, 2, ["last 3"]),
        (5, 2, ["newest", "last 3"]),
    ]
    assert listing["checkpoints"][0]["bytes"] == step_file(run, 2).stat().st_size
    assert listing["checkpoints"][0]["metrics"] == {"loss": 0.2}
    assert [file["path"] for file in listing["ignored"]] == [str(run / "copy.h5")]
    lines = relight("ls", run).splitlines()
    assert lines[0].split()[:5] == ["STEP", "AGE", "SIZE", "RANKS", "METRICS"]
    assert lines[1].split()[-2:] == ["loss=0.2", "best"] and "not finite" in lines[4]


def test_show_finds_checkpoints_by_any_name_and_escapes_what_it_prints(run):
    names = {run: 5, f"{run}@best": 2, f"{run}@3": 3, f"{run}@1200": 5, run / "best.h5": 2}
    assert {name: ask("show", name)["summary"]["step"] for name in names} == names
    shown = ask("show", run)
    assert shown["entries"]["w"]["shape"] == [100]
    assert shown["entries"]["relight/python_random"] == {"kind": "generator"}
    assert shown["config"]["architecture"] == "toy\x1b[31m"
    text = relight("show", run)
    assert "float32[100]" in text and "\n  python_random" in text and "\x1b" not in text


def test_log_tells_the_history(run):
    events = [(event["event"], event["step"]) for event in ask("log", run)["events"]]
    assert events == [
        ("start", 0),
        *(("save", step) for step in range(1, 5)),
        ("delete", 1),
        ("save", 5),
        ("finish", 5),
    ]
    listed, _, account = relight("log", run).partition("\n\n")
    assert len(listed.splitlines()) == len(events) and account.startswith("Where the time went")


def test_verify_names_damaged_and_non_finite_tensors(run):
    assert "whole" in relight("verify", f"{run}@best")
    assert ask("verify", run, status=4)["files"][0]["not_finite"] == ["w"]
    damage(step_file(run, 2), "state/w")
    damage(step_file(run, 3), "ranks/tensors")
    damage(step_file(run, 4), "ranks/documents")
    assert [file["damaged"] for file in ask("verify", run, "--all", status=1)["files"]] == [
        ["w"],
        ["own on rank 0"],
        ["the values and generators on rank 0"],
        [],
    ]
    step_file(run, 6).touch()
    assert "only 0 bytes" in relight("verify", run, status=1)


def test_diff(run, tmp_path):
    twin = make_run(tmp_path / "twin", [0.5, 0.2], lr=0.3)
    same = ask("diff", f"{run}@2", twin)
    assert (same["tensors"], same["values"], same["config"]) == ({}, {}, {"lr": "0.1 -> 0.3"})
    other = ask("diff", f"{run}@2", f"{run}@4", status=1)
    assert other["tensors"] == {"w": "1 of 100 elements differ"}
    assert other["values"]["relight.train_state.global_step"] == "2 -> 4"
    assert "the same" in relight("diff", f"{run}@2", f"{run}@4", "--only", "own")
    assert "neither" in relight("diff", run, twin, "--only", "typo", status=2)

    alone = make_run(tmp_path / "alone", [0.5, 0.2], ranks=1)
    assert ask("diff", twin, alone, status=1)["tensors"] == {"own on rank 1": "only in the first"}
    damage(step_file(twin, 2), "state/w")
    assert ask("diff", twin, twin, status=3)["kind"] == "damaged"


def test_why_knows_that_an_imported_file_loads_on_any_ranks(tmp_path):
    with h5py.File(tmp_path / "foreign.h5", "w") as file:
        file["weight"] = [1.0, 2.0]
    relight("import", tmp_path / "foreign.h5", tmp_path / "a.h5")
    assert ask("why", tmp_path / "a.h5", "--ranks", 4)["outcome"] != "refuse"


def test_why_foretells_what_a_resume_does(run, tmp_path):
    step_file(run, 6).touch()
    damage(step_file(run, 5), "state/w")
    answer = ask("why", run, "--ranks", 2)
    assert (answer["outcome"], answer["step"], answer["exact"]) == ("resume", 4, True)
    assert [file["path"] for file in answer["rejected"]] == [str(step_file(run, s)) for s in (6, 5)]
    assert "saved by 2 ranks, and the job has 3" in relight("why", run, "--ranks", 3, status=1)
    assert ask("why", run, "--ranks", 3, "--lenient")["exact"] is False
    assert not (run / "damaged").exists()

    make_run(run, [])
    assert [e["step"] for e in ask("log", run)["events"] if e["event"] == "start"] == [0, 4]
    for step in (2, 3, 4):
        damage(step_file(run, step), "state/w")
    assert ask("why", run, status=1)["outcome"] == "refuse"
    (tmp_path / "new").mkdir()
    assert ask("why", tmp_path / "new")["outcome"] == "fresh"


def test_pins_work_under_a_running_jobs_lock_and_gc_and_rollback_do_not(run):
    with open(run / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        relight("pin", f"{run}@3")
        relight("pin", step_file(run, 4))
        assert "locked by" in relight("gc", run, status=3)
        assert "locked by" in relight("rollback", run, "--to", 2, status=3)
    make_run(run, [0.9, 0.9], last=1)
    assert steps_of(run) == [2, 3, 4, 7]

    relight("unpin", f"{run}@3")
    assert ask("gc", run, "--dry-run")["deleted"] == [str(step_file(run, 3))]
    assert steps_of(run) == [2, 3, 4, 7]
    relight("gc", run)
    assert steps_of(run) == [2, 4, 7]


def test_rollback_abandons_and_only_a_request_empties(run):
    relight("pin", f"{run}@4")
    damage(step_file(run, 3), "state/w")
    assert ask("rollback", run, "--to", 3, status=3)["kind"] == "damaged"
    assert len(ask("rollback", run, "--to", "best")["abandoned"]) == 3
    assert steps_of(run) == [2] and ask("show", run / "last.h5")["summary"]["step"] == 2

    step_file(run, 9).touch()
    make_run(run, [0.1])
    for side in ("abandoned", "damaged"):
        (run / side / "mine.h5").write_text("not Relight's")
    assert ask("gc", run)["deleted"] == []
    relight("gc", run, "--abandoned", "--damaged")
    assert sorted(os.listdir(run / "abandoned")) == ["mine.h5", step_file(run, 4).name]
    assert os.listdir(run / "damaged") == ["mine.h5"]


def test_a_request_waits_for_the_next_job(tmp_path):
    run = make_run(tmp_path / "run", [0.1])
    assert ask("request", run, "stop") == {"request": "stop"}
    assert os.listdir(run / "requests") == ["stop"]
    assert ask("request", run, "pause", status=2)["kind"] == "usage"
    assert "error" in ask("request", tmp_path / "absent", "save", status=3)
    assert not (tmp_path / "absent").exists()


def test_recovery_and_abandoned_checkpoints_are_pinned_by_their_paths(tmp_path):
    run = make_run(tmp_path / "run", [0.1] * 3, recovery=True)
    relight("pin", step_file(run / "recovery", 2))
    make_run(run, [0.1] * 3, recovery=True)
    kept = [(c["step"], c["kind"], c["kept_because"][0]) for c in ask("ls", run)["checkpoints"]]
    assert kept == [
        (2, "recovery", "pinned"),
        (3, "final", "best"),
        (5, "recovery", "recovery"),
        (6, "recovery", "recovery"),
        (6, "final", "newest"),
    ]
    relight("rollback", run, "--to", 3)
    relight("pin", step_file(run / "abandoned", 5))
    assert "not the directory of a run" in relight("gc", run / "abandoned", status=3)
    relight("gc", run, "--abandoned")
    assert os.listdir(run / "abandoned") == [step_file(run, 5).name]


def test_mistakes(run, tmp_path):
    assert ask("ls", tmp_path / "absent", status=3)["kind"] == "io"
    assert "not the directory of a run" in relight("gc", tmp_path, status=3)
    assert not (tmp_path / "lock").exists()
    assert "'list' is no command" in relight("list", run, status=2)
    assert "put -- before" in relight("check", "python", "train.py", "--lr", 3, status=2)
    assert "not 'newest'" in relight("show", f"{run}@newest", status=2)
    assert "at or before step 1" in relight("show", f"{run}@1", status=2)
    assert ask("why", run, "--ranks", 0, status=2)["kind"] == "usage"
    assert "no Relight seal" in relight("show", BIN / "relight", status=3)


def test_progress_shows_on_a_terminal_only(tmp_path):
    big = make_run(tmp_path / "big", [0.1], ranks=1, weights=20_000_000)
    assert "\r" not in relight("verify", big)
    ours, theirs = pty.openpty()
    subprocess.run([BIN / "relight", "verify", big], stderr=theirs, stdout=theirs, check=True)
    assert b"of 80." in os.read(ours, 4096)
