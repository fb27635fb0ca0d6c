"""Splitting a run's one seed into independent random streams."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    WEIGHTS = 0
    BATCHES = 1
    ROTATION = 2
    EVALUATION = 3
    ACTORS = 4


def seeds(seed: int, stream: Stream, *more: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(stream, *more))


def integer_seed(seed: int, stream: Stream, *more: int) -> int:
    return int(seeds(seed, stream, *more).generate_state(1)[0] >> 2)
