"""Fits y = 3x by gradient descent."""

import platform

weight = 0.0
for _ in range(50):
    weight -= 0.2 * (weight - 3)
print(f"weight={weight:.2f} from Python {platform.python_version()}")
