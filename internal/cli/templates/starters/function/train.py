def fit(lr: float, steps: int = 10) -> None:
    """Fits y = 3x by gradient descent."""
    weight = 0.0
    for _ in range(steps):
        weight -= lr * 2 * (weight - 3)
    print(f"weight={weight:.2f}")
