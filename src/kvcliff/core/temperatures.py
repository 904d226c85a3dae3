"""The temperatures at which a score sums each softmax. Stored scores depend on them, so they never change."""

TEMPERATURES = (0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1.0, 1.1, 1.2, 1.5, 2.0, 3.0)
