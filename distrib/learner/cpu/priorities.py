"""The wide sum tree over the pool's rows."""

import numpy as np
from numpy.typing import NDArray

from distrib.replay.pages import NO_ERROR

Indices = NDArray[np.intp]

REFRESH_UPDATES = 512  # every leaf is raised to the current α at least once in this many updates


def level_sizes(rows: int, fanout: int) -> list[int]:
    """The size of each level, from the leaves up. Each is a whole number of groups, and the last is one group."""
    sizes = [-(-rows // fanout) * fanout]
    while len(sizes) < 2 or sizes[-1] > fanout:
        sizes.append(-(-sizes[-1] // fanout**2) * fanout)
    return sizes


def refresh_slice(step: int, rows: int, filled_rows: int, fanout: int) -> Indices:
    """The groups of leaves whose turn it is to be raised to the current α."""
    count = refresh_groups(rows, fanout)
    return (step * count + np.arange(count)) % max(1, -(-filled_rows // fanout))


def refresh_groups(rows: int, fanout: int) -> int:
    return -(-rows // (fanout * REFRESH_UPDATES))


class Priorities:
    """A sum tree that keeps each row's raw error, because α moves.

    Parents are recomputed, so rounding cannot build up.
    """

    def __init__(self, rows: int, fanout: int) -> None:
        self.fanout = fanout
        self.levels = [np.zeros(size, np.float32) for size in level_sizes(rows, fanout)]
        self.errors = np.full(len(self.levels[0]), NO_ERROR, np.float32)

    def rebuild(self, groups: Indices, alpha: float, floor: float) -> None:
        """Raises these groups of errors to α, and sums their ancestors again."""
        errors = self.errors.reshape(-1, self.fanout)[groups]
        children = (np.abs(errors) + np.float32(floor)) ** np.float32(alpha) * (errors >= 0)
        self.levels[0].reshape(-1, self.fanout)[groups] = children
        for level in self.levels[1:]:
            level[groups] = np.einsum("ij->i", children)
            parents = level.reshape(-1, self.fanout)
            groups = groups // self.fanout if len(groups) < len(parents) else np.arange(len(parents))
            children = parents.take(groups, axis=0)

    def draw(self, uniforms: NDArray[np.float32]) -> Indices:
        """uniforms [levels, draws] -> rows, each with chance in proportion to its leaf.

        Each level has its own random number, as the remainder of a float32 would run out of bits.
        """
        nodes = np.zeros(uniforms.shape[1], np.intp)
        for level, uniform in zip(self.levels[::-1], uniforms[::-1], strict=True):
            edges = level.reshape(-1, self.fanout)[nodes].cumsum(axis=1)
            nodes = nodes * self.fanout + (edges > (uniform * edges[:, -1])[:, None]).argmax(axis=1)
        return nodes
