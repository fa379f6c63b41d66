"""LoRA with Hugging Face's Trainer: python with_transformers.py DIRECTORY

The base is a tiny random GPT-2, so that nothing is downloaded. Use `from_pretrained` for yours.
"""

import sys

import peft
import torch
import transformers

from relight.integrations.transformers import Trainer

transformers.set_seed(1)
config = transformers.GPT2Config(vocab_size=64, n_embd=32, n_layer=2, n_head=2, eos_token_id=0)
lora = peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1, fan_in_fan_out=True)
model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (64, 12))]
arguments = transformers.TrainingArguments(
    sys.argv[1],
    learning_rate=0.01,
    num_train_epochs=3,
    gradient_accumulation_steps=2,
    eval_strategy="epoch",
    save_strategy="epoch",
    save_total_limit=2,
    load_best_model_at_end=True,
    use_cpu=not torch.cuda.is_available(),
)
Trainer(model, arguments, train_dataset=rows[:56], eval_dataset=rows[56:]).train()
