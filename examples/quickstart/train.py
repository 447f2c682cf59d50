"""Teach a small neural network to tell two interleaved spirals apart, with the standard library alone."""

import argparse
import json
import math
import random
from pathlib import Path

Sample = tuple[float, float, int]


def spirals(count: int, rng: random.Random) -> list[Sample]:
    samples = []
    for i in range(count):
        label, radius = i % 2, rng.uniform(0.15, 1.0)
        angle = 1.5 * math.pi * radius + math.pi * label + rng.gauss(0, 0.2)
        samples.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return samples


class Network:
    """Two inputs, one tanh layer, one logistic output."""

    def __init__(self, width: int, rng: random.Random) -> None:
        self.hidden = [[rng.gauss(0, 2), rng.gauss(0, 2), rng.gauss(0, 1)] for _ in range(width)]
        self.output = [rng.gauss(0, 0.1) for _ in range(width)]
        self.bias = 0.0

    def forward(self, x: float, y: float) -> tuple[list[float], float]:
        activations = [math.tanh(a * x + b * y + c) for a, b, c in self.hidden]
        logit = self.bias + sum(w * h for w, h in zip(self.output, activations))
        return activations, 0.5 * (1 + math.tanh(logit / 2))

    def learn(self, sample: Sample, rate: float) -> float:
        """Take one gradient step, and return the loss before it."""
        x, y, label = sample
        activations, probability = self.forward(x, y)
        step = rate * (probability - label)
        for i, h in enumerate(activations):
            inner = step * self.output[i] * (1 - h * h)
            self.hidden[i] = [w - inner * v for w, v in zip(self.hidden[i], (x, y, 1.0))]
            self.output[i] -= step * h
        self.bias -= step
        return -math.log(max(probability if label else 1 - probability, 1e-12))

    def accuracy(self, samples: list[Sample]) -> float:
        return sum((self.forward(x, y)[1] > 0.5) == label for x, y, label in samples) / len(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--lr", type=float, default=0.05)
    args = parser.parse_args()

    rng = random.Random(0)
    train, test = spirals(600, rng), spirals(300, rng)
    network = Network(16, rng)
    for epoch in range(1, args.epochs + 1):
        rng.shuffle(train)
        loss = sum(network.learn(sample, args.lr) for sample in train) / len(train)
        print(f"epoch={epoch} loss={loss:.4f} test_accuracy={network.accuracy(test):.3f}")

    Path("model.json").write_text(json.dumps(vars(network)))
    print("saved model.json")


if __name__ == "__main__":
    main()
