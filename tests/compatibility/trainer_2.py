"""Fine-tuning with Hugging Face's Trainer, which the second release has begun. Never change it.

`trainer_2.py write DIR` made run_2/trainer, and `check DIR` must pass for ever, on a copy.
"""

import os
import sys

import peft
import torch
import transformers

import relight
from relight.integrations.transformers import Trainer, TrainerMixin


class Mixed(TrainerMixin, transformers.Trainer):
    pass


def train(kind, directory, **run_options):
    sizes = {"vocab_size": 4, "n_positions": 2, "n_embd": 4, "n_layer": 1, "n_head": 1}
    base = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=1))
    for parameter in model.parameters():
        parameter.data.copy_(torch.arange(parameter.numel()).view_as(parameter) % 3 / 4)
    rows = [{"input_ids": [n, 3 - n], "labels": [n, 3 - n]} for n in range(4)]
    batches = {"max_steps": 4, "per_device_train_batch_size": 1, "logging_steps": 1}
    arguments = transformers.TrainingArguments(
        directory, use_cpu=True, disable_tqdm=True, report_to=[], **batches
    )
    options = {"run_options": run_options, "resume_options": {"world": "lenient"}}
    trainer = kind(model, arguments, train_dataset=rows, **options)
    trainer.train()
    return trainer


command, directory = sys.argv[1:]
if command == "write":
    train(Trainer, directory, stop_at_step=2)
else:
    relight.export(directory, adapter := f"{directory}-adapter")
    assert {"adapter_config.json", "adapter_model.safetensors"} <= set(os.listdir(adapter))
    trainer = train(Mixed, directory)
    report = trainer.resume_report
    assert (report.step, report.load.missing, report.load.unused) == (2, [], [])
    assert [line["step"] for line in trainer.state.log_history if "loss" in line] == [1, 2, 3, 4]
