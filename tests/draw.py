"""The few ways in which the random generators draw."""

import numpy as np


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, least, most):
        """Both ends are included."""
        return int(self.rng.integers(least, most + 1))
