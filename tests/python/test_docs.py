"""The manual's code compiles or runs, its links lead somewhere, and its reference is complete."""

import inspect
import json
import os
import re
import shlex
import subprocess

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

from jobs import BIN, ROOT
from pages import code_blocks

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the C++ examples take for granted. Each is compiled as the body of a member function.
CONTEXT = """
#include <relight/torch.hpp>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
using namespace std::chrono_literals;
struct Context {
  int argc, first_layer, epoch, steps, max_epochs, seed, count, rows, columns;
  char** argv;
  double best_loss;
  std::string checkpoint_dir, trial_id;
  std::vector<int> data;
  torch::nn::Linear model, stage;
  torch::optim::AdamW optimizer;
  relight::State state;
  relight::Run run;
  relight::Sampler sampler;
  relight::Streams streams;
  using Indices = std::vector<std::size_t>;
  void train(const Indices&);
  double validate(), train_one_epoch(), correct_in(const Indices&);
  at::Tensor loss(), summed_loss(const Indices&);
"""
CUDA_CONTEXT = "float* weights; cudaStream_t stream; curandStateXORWOW* curand_states;"


def blocks(*languages):
    # test_with_tutorials.py runs the others.
    pages = [page for page in PAGES if "tutorial" not in page.name]
    return [
        (page.name, code)
        for page in pages
        for language, code in code_blocks(page)
        if language in languages
    ]


def flags_of(units, target):
    unit = next((unit for unit in units if f"/{target}.dir/" in unit["command"]), None)
    words = unit and shlex.split(unit["command"])
    return words and words[: words.index("-o")]


def test_the_cpp_compiles(tmp_path):
    units = json.loads((BIN.parent / "compile_commands.json").read_text())
    compiler, cuda = flags_of(units, "relight-train"), flags_of(units, "api_1_cuda")
    source = "#include <relight/cuda.hpp>" * bool(cuda) + CONTEXT + CUDA_CONTEXT * bool(cuda)
    for number, (page, code) in enumerate(blocks("cpp")):
        if cuda or page != "cuda.md":
            source += f'\nint example_{number}() {{\n#line 1 "{page}"\n{code} return 0; }}'
    (tmp_path / "examples.cpp").write_text(source + "};")
    subprocess.run(
        [*compiler, *(cuda or [])[1:], "-fsyntax-only", "-w", tmp_path / "examples.cpp"], check=True
    )
    assert number >= 10


def named_state(model):
    optimizer = torch.optim.AdamW(model.parameters())
    torch.optim.lr_scheduler.StepLR(optimizer, 1)  # as the examples' has, which adds a key
    return get_optimizer_state_dict(model, optimizer)


def test_the_python_and_the_commands_run(tmp_path, monkeypatch):
    relight = pytest.importorskip("relight")
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.AdamW(model.parameters())
    torch.save(model.state_dict(), "checkpoint.pt")
    relight.save("last.h5", {"model": model})

    def train(batch):
        model(batch).sum().backward()
        optimizer.step()

    dcp.save(
        {"step": 1000, "model": model.state_dict(), "optimizer": named_state(model)},
        checkpoint_id="dcp/step-1000",
    )
    for page, code in blocks("python"):
        if page == "frameworks.md":  # test_with_frameworks.py runs these
            continue
        names = {"relight": relight, "model": model, "optimizer": optimizer, "train": train}
        names |= {
            "dataset": torch.ones(30_000, 4),
            "validate": lambda: 0.5,
            "steps": 3 if "Streams" in code else 500,
        }
        names |= {
            "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1),
            "summed_loss": lambda x: model(x).sum(),
        }
        try:
            exec(code, names)
        except SystemExit as end:
            assert end.code == 0
    assert relight.load("runs/gpt/best.h5")["optimizer"]["model.bias"]["state"]["step"] == 500
    assert relight.load("runs/elastic/last.h5")["streams"]["count"] == 12
    assert relight.load("model.h5")["progress"]["epoch"] == 3

    assert relight.load("runs/moved/last.h5")["model"] and os.listdir("dcp/again")

    os.remove("start.h5")
    (commands,) = [code for page, code in blocks("sh") if page == "weights.md"]
    subprocess.run(["bash", "-ec", f'PATH="{BIN}:$PATH"\n{commands}'], check=True)
    assert relight.load("start.h5")["model"]["weight"].dtype == torch.bfloat16


def test_the_first_commands_run(tmp_path):
    (commands,) = [code for _, code in blocks("sh") if "relight ls" in code and "with-env" in code]
    commands = commands.replace("scripts/with-env ", "").replace("--steps 500", "--steps 2")
    commands = commands.replace("mpirun -n", shlex.quote(str(ROOT / "scripts/mpirun-local")))
    (tmp_path / "README.md").symlink_to(ROOT / "README.md")
    script = f'PATH="{BIN}:$PATH"\n{commands}'
    listed = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True)
    assert re.search(r"^2 .* newest", listed, re.MULTILINE)


def test_the_other_commands_parse_and_their_flags_and_targets_exist():
    makefile = (ROOT / "Makefile").read_text()
    for _, code in blocks("sh", "bash"):
        subprocess.run(["bash", "-n"], input=code, text=True, check=True)
        for program, rest in re.findall(
            r"\b(relight-bench|relight-train) (.*)", code.replace("\\\n", " ")
        ):
            usage = subprocess.check_output(
                [ROOT / "scripts/mpirun-local", "1", BIN / program, "--help"], text=True
            )
            assert all(flag in usage for flag in re.findall(r"--[a-z-]+", rest)), rest
    for page in PAGES:
        for target in re.findall(
            r"(?:`|^)make ([a-z-]+)(?:`|\s*(?:#|$))", page.read_text(), re.MULTILINE
        ):
            assert f"\n{target}:" in makefile, target


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], (
                    page,
                    anchor,
                )


def test_the_reference_has_every_option_and_variable():
    reference = (ROOT / "docs/reference.md").read_text()
    headers = "".join(header.read_text() for header in (ROOT / "include/relight").glob("*.hpp"))
    kinds = r"\w+Options|IoTuning|Background|Interval|Keep|Recovery|Local|Signals"
    bodies = "".join(
        re.findall(rf"^struct (?:{kinds}) {{(.*?)^}};", headers, re.DOTALL | re.MULTILINE)
    )
    options = re.findall(r"^  [^/].* (\w+)(?:\{.*\}| = .*);$", bodies, re.MULTILINE)
    sources = "".join(source.read_text() for source in (ROOT / "src").rglob("*.[ch]pp"))
    variables = re.findall(r'"(RELIGHT_[A-Z_]+)"', sources)
    assert len(options) > 60 and len(set(variables)) >= 7
    assert [name for name in options + variables if not re.search(f"`{name}[`=]", reference)] == []


def test_the_reference_has_every_keyword_of_python():
    relight = pytest.importorskip("relight")
    reference = (ROOT / "docs/reference.md").read_text()
    calls = [relight.Run, relight.Run.resume, relight.save, relight.save_async, relight.load]
    calls += [relight.DataLoader, relight.Sampler, relight.Streams, relight.convert, relight.open]
    calls += [relight.export, relight.Run.end_step]
    arguments = [one for call in calls for one in inspect.signature(call).parameters.values()]
    keywords = {one.name for one in arguments if one.kind is one.KEYWORD_ONLY}
    assert {name for name in keywords if f"`{name}`" not in reference} == set()
