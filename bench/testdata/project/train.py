"""Fits a line to noisy points. The benchmarks submit this folder as an ordinary small project."""

import argparse

from regression.data import points
from regression.model import Line

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--lr", type=float, default=0.05)
args = parser.parse_args()

line = Line()
for epoch in range(args.epochs):
    losses = [line.step(x, y, args.lr) for x, y in points(200)]
    print(f"epoch={epoch} loss={sum(losses) / len(losses):.4f}")
