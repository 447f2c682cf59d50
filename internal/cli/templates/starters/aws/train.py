"""Fits y = 3x by gradient descent, and saves the model where SageMaker packs it."""

import argparse
import json
import os
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.2)
args = parser.parse_args()

weight = 0.0
for epoch in range(30):
    weight -= args.lr * (weight - 3)
    print(f"epoch={epoch} loss={(weight - 3) ** 2:.6f}")

model = Path(os.environ.get("SM_MODEL_DIR", "."), "model.json")
model.write_text(json.dumps({"weight": weight}))
print(f"weight={weight:.2f} saved in {model}")
