"""The last step of the tutorial, which needs a cluster."""

from pathlib import Path

from cluster import ROOT, Job, call, sbatch


def test_its_script_trains_on_two_nodes_to_the_bits_of_one_process(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/python")
    from pages import apply_diff, code_blocks

    files = {"python": "train.py", "bash": "train.sbatch"}
    for language, code in code_blocks(ROOT / "docs/tutorial.md"):
        if language in files:
            Path(files[language]).write_text(code)
        elif language == "diff":
            apply_diff(Path("train.py"), code)
    job = Job(sbatch("train.sbatch"), Path("runs/slurm"))
    call("python", "train.py", "runs/alone")
    assert job.outcome() == ("COMPLETED", 0)
    assert [start["world_size"] for start in job.events("start")] == [2]
    call("relight", "diff", "runs/alone", job.run, "--only", "model", "--only", "optimizer")
