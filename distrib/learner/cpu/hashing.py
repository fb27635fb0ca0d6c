"""Random bits that are a function of their arguments alone, so that both back ends get the same."""

import numpy as np
from numpy.typing import NDArray

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
STREAMS = 8  # random numbers set aside for each row of a batch


def mixed(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def random_bits(seed: int, step: int, rows: int) -> NDArray[np.uint64]:
    """Random bits [STREAMS, rows], from (seed, step, row, stream)."""
    key = mixed(np.array([step], np.uint64) * GOLDEN + np.uint64(seed))
    return mixed(np.arange(rows * STREAMS, dtype=np.uint64) * GOLDEN + key).reshape(rows, STREAMS).T
