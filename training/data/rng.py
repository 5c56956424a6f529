"""A seeded random number generator. Python's is several times as fast as NumPy's for scalars, so it has both."""

import math
import random

import numpy as np


class Rng(random.Random):
    """Draws scalars as `random.Random` does. `arrays` is a NumPy generator with the same `seed`."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def sample_bernoulli(self, probability: float) -> bool:
        """Return True with `probability`."""
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        """Return a value between `low` and `high` whose logarithm is uniformly distributed."""
        return low * math.exp(self.random() * math.log(high / low))
