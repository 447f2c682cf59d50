"""Fits y = 3x by gradient descent, and saves the weight."""

import argparse
import json
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--steps", type=int, default=50)
args = parser.parse_args()

weight = 0.0
for step in range(args.steps):
    weight -= args.lr * 2 * (weight - 3)
    if step % 10 == 0:
        print(f"step={step} loss={(weight - 3) ** 2:.6f}")

print(f"weight={weight:.2f}")
Path("model.json").write_text(json.dumps({"weight": weight}))  # Files that the job writes come back.
