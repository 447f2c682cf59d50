"""Fits y = 3x by gradient descent."""

import argparse


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=50)
    weight = 0.0
    for _ in range(parser.parse_args().steps):
        weight -= 0.2 * (weight - 3)
    print(f"weight={weight:.2f}")


if __name__ == "__main__":
    main()
