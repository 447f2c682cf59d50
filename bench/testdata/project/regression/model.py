class Line:
    def __init__(self):
        self.slope = 0.0
        self.offset = 0.0

    def step(self, x, y, lr):
        """Learns from one point, and returns its squared error."""
        error = self.slope * x + self.offset - y
        self.slope -= lr * error * x
        self.offset -= lr * error
        return error**2
