"""Fits y = 3x by least squares."""

import numpy as np

x = np.arange(10.0)
weight, _ = np.polyfit(x, 3 * x, deg=1)
print(f"weight={weight:.2f}")
