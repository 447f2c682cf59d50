"""Fine-tunes the top block of DistilGPT2, going on from the last checkpoint if there is one."""

import argparse
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)
from transformers.trainer_utils import get_last_checkpoint

MODEL = "distilbert/distilgpt2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file with one example on each line")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    examples = [tokenizer(line, truncation=True, max_length=32) for line in options.text.read_text().splitlines()]

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    model.requires_grad_(False)
    model.transformer.h[-1].requires_grad_(True)

    args = TrainingArguments(
        output_dir="outputs",
        max_steps=options.steps,
        per_device_train_batch_size=2,
        learning_rate=5e-4,
        logging_steps=1,
        save_steps=12,
        save_total_limit=1,
    )
    trainer = Trainer(
        model=model,
        args=args,
        train_dataset=examples,
        processing_class=tokenizer,
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
    )

    checkpoint = get_last_checkpoint(args.output_dir) if Path(args.output_dir).is_dir() else None
    if checkpoint is not None:
        print(f"Checkpoint detected, resuming training at {checkpoint}.")
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
