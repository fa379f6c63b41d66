"""The Trainer and the export in one process. Hugging Face's own classes are the oracles."""

import subprocess

import peft
import pytest
import torch
import transformers
from torch.testing import assert_close

import relight
from compatibility import go_on_with
from jobs import BIN
from relight.integrations.transformers import Trainer, TrainerMixin
from resuming import Launch

pytestmark = pytest.mark.filterwarnings("ignore")
TOKENS = torch.randint(32, (22, 6), generator=torch.Generator().manual_seed(1))
ROWS = [{"input_ids": row, "labels": row} for row in TOKENS]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(ROWS[:18])


class Drawing(transformers.TrainerCallback):
    def on_train_begin(self, *_, **__):
        torch.rand(())

    on_epoch_begin = on_epoch_end = on_train_begin


def gpt():
    torch.manual_seed(1)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, eos_token_id=0))


def lora():
    config = peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1, modules_to_save=["ln_f"])
    return peft.get_peft_model(gpt(), config)


def train(directory, kind=Trainer, stop=None, start=None, model=gpt, rows=ROWS[:18], **options):
    extra = [Drawing(), *options.pop("callbacks", list)()]
    defaults = {"learning_rate": 0.02, "per_device_train_batch_size": 4, "logging_steps": 3}
    arguments = transformers.TrainingArguments(
        directory, use_cpu=True, disable_tqdm=True, **defaults | options
    )
    own = {"run_options": {"stop_at_step": stop}} if stop else {}
    trainer = kind(
        model(), arguments, train_dataset=rows, eval_dataset=ROWS[18:], callbacks=extra, **own
    )
    (launch := Launch(None))(lambda _: trainer.train(resume_from_checkpoint=start))
    trainer.told = launch.told
    return trainer


def logged(trainer):
    names = ("step", "loss", "eval_loss", "learning_rate")
    return [[line.get(name) for name in names] for line in trainer.state.log_history]


BY_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
CASES = {
    "plain": {"save_steps": 4},
    "accumulating": {"gradient_accumulation_steps": 2, "eval_strategy": "steps", "eval_steps": 2},
    "by epoch": BY_EPOCH | {"eval_on_start": True},
    "lora": BY_EPOCH | {"model": lora},
    "workers": {"dataloader_num_workers": 1, "max_steps": 12, "ignore_data_skip": True},
    "stream": {"rows": Stream(), "max_steps": 12},
    "early stop": BY_EPOCH
    | {"num_train_epochs": 9, "callbacks": lambda: [transformers.EarlyStoppingCallback(2, 1e9)]},
}


@pytest.mark.parametrize("case", CASES)
def test_through_any_stops_it_trains_as_the_plain_trainer_does(tmp_path, case):
    options = CASES[case]
    expected = train(tmp_path / "plain", transformers.Trainer, **options)
    for step in (1, 3, 5, 6, 8):
        with pytest.raises(SystemExit, match="75"):
            train(tmp_path / "run", stop=step, **options)
    for step in (8, expected.state.global_step):  # the second has nothing left to do
        trainer = train(tmp_path / "run", **options)
        assert trainer.resume_report.step == step and trainer.resume_report.load.exact
        assert not trainer.told
        assert_close(trainer.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)
        assert logged(trainer) == logged(expected)


def steps_in(directory):
    return sorted(int(path.stem[5:]) for path in directory.glob("step-*.h5"))


def test_it_obeys_the_arguments_and_falls_back_past_damage(tmp_path):
    class Mine(TrainerMixin, type("Other", (transformers.Trainer,), {})):
        pass

    expected = train(tmp_path, Mine, save_steps=4, save_total_limit=3).model.state_dict()
    assert steps_in(tmp_path) == [8, 12, 15] and not list(tmp_path.glob("checkpoint-*"))
    newest = relight.find_checkpoint(tmp_path)
    newest.write_bytes(newest.read_bytes()[:-100])
    for start, step in [(True, 12), (f"{tmp_path}@8", 8)]:
        trainer = train(tmp_path, start=start, save_steps=4)
        assert trainer.resume_report.step == step
        assert_close(trainer.model.state_dict(), expected, rtol=0, atol=0)
    with pytest.raises(relight.UsageError, match="has checkpoints"):
        train(tmp_path, start=False)


def test_the_best_counts_towards_the_limit(tmp_path):
    options = {"save_total_limit": 2, "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = train(tmp_path, **BY_EPOCH, **options)
    assert steps_in(tmp_path) == sorted({trainer.state.best_global_step, 15})
    assert trainer.state.best_model_checkpoint == str(relight.find_checkpoint(f"{tmp_path}@best"))


def test_another_batch_size_sees_the_rest_of_the_epoch(tmp_path):
    with pytest.raises(SystemExit):
        train(tmp_path, stop=2, num_train_epochs=1)
    trainer = train(tmp_path, num_train_epochs=1, per_device_train_batch_size=2)
    assert trainer.state.global_step == 2 + 5


def test_a_version_without_a_hook_fails_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.Trainer, "_run_epoch", lambda self, epoch: None)
    with pytest.raises(relight.UsageError, match=r"has no resume_from.* in _run_epoch.*tested"):
        train(tmp_path)


@pytest.mark.parametrize("model", [gpt, lora])
def test_an_export_is_what_from_pretrained_loads(tmp_path, model):
    trained = train(tmp_path / "run", model=model, **BY_EPOCH).model.eval()
    subprocess.run([BIN / "relight", "export", "run@best", "out/"], cwd=tmp_path, check=True)
    assert relight.export(f"{tmp_path}/run@best", tmp_path / "half", dtype=torch.bfloat16) == []
    if model is lora:
        loaded = peft.PeftModel.from_pretrained(gpt(), tmp_path / "out")
    else:
        auto = transformers.AutoModelForCausalLM
        loaded, found = auto.from_pretrained(tmp_path / "out", output_loading_info=True)
        assert not any(found.values()) and loaded.lm_head.weight is loaded.transformer.wte.weight
        assert auto.from_pretrained(tmp_path / "half").dtype == torch.bfloat16
    assert torch.equal(loaded(TOKENS).logits, trained(TOKENS).logits)
    with pytest.raises(relight.UsageError, match="exists"):
        relight.export(tmp_path / "run", tmp_path / "out")


def test_a_model_inside_another_module_is_exported_alone(tmp_path):
    outer = torch.nn.ModuleDict({"head": torch.nn.Linear(2, 2), "inner": gpt().eval()})
    relight.save(tmp_path / "a.h5", {"net": outer})
    relight.export(tmp_path / "a.h5", tmp_path / "out")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert torch.equal(loaded(TOKENS).logits, outer["inner"](TOKENS).logits)


def test_a_run_of_the_second_release_goes_on(tmp_path):
    go_on_with("trainer", "trainer_2.py", tmp_path)
