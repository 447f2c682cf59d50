"""Loads the language model in a folder, and prints its loss on a sentence."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

folder, sentence = sys.argv[1:]
model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
if report["missing_keys"]:
    sys.exit(f"the model lacks {report['missing_keys']}")
tokens = AutoTokenizer.from_pretrained(folder)(sentence, return_tensors="pt")
print(model(**tokens, labels=tokens["input_ids"]).loss.item())
