"""Fine-tunes the top block of DistilGPT2, going on from the last checkpoint if there is one."""

import argparse
import signal
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer_utils import get_last_checkpoint

MODEL = "distilbert/distilgpt2"


class SaveOnSigterm(TrainerCallback):
    """Finishes the step, saves and stops."""

    def __init__(self) -> None:
        self.signalled = False
        signal.signal(signal.SIGTERM, self.on_signal)

    def on_signal(self, number: int, frame: object) -> None:
        self.signalled = True

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: object) -> None:
        if self.signalled:
            print(f"Stopping at step {state.global_step}.")
            control.should_save = True
            control.should_training_stop = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file with one example on each line")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=0, help="how many processes load the data")
    parser.add_argument("--save-on-sigterm", action="store_true")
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
        dataloader_num_workers=options.workers,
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
        callbacks=[SaveOnSigterm()] if options.save_on_sigterm else None,
    )

    checkpoint = get_last_checkpoint(args.output_dir) if Path(args.output_dir).is_dir() else None
    if checkpoint is not None:
        print(f"Checkpoint detected, resuming training at {checkpoint}.")
    trainer.train(resume_from_checkpoint=checkpoint)
    if trainer.state.global_step < options.steps:
        raise SystemExit("Training was interrupted.")
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
