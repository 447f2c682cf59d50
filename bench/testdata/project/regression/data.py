import random


def points(count):
    """Yields the same points near y = 3x + 1 each time."""
    noise = random.Random(0)
    for _ in range(count):
        x = noise.uniform(-1, 1)
        yield x, 3 * x + 1 + noise.gauss(0, 0.1)
