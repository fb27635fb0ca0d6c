"""Counting how often the pool holds each observation, which is what a novelty bonus is paid on."""

import numpy as np
from numpy.typing import NDArray

from distrib.isv import Isv, at
from distrib.learner.backend import Placement, Shapes
from distrib.learner.cpu.hashing import GOLDEN, mixed
from distrib.learner.cpu.priorities import Indices
from distrib.model.network import Floats
from distrib.replay.pages import Pages

CELLS_PER_ROW = 2  # so that four observations in five have a cell to themselves, even if none repeats
NO_CELL = 0  # of a row that is not valid; its count stays 0
KNOWN_DOUBLINGS = 9  # an observation is known from 512 visits
NOVELTY_UNITS = 1024  # the pool's novelty is summed in whole numbers, so that the order cannot matter


class Visits:
    """A table of counts. While the pool holds a row, it counts in the cell of the observation that it leads to."""

    def __init__(self, shapes: Shapes) -> None:
        self.cells = np.zeros((shapes.pool_pages + shapes.fresh_pages, shapes.page_format.steps), np.uint32)
        self.counts = np.zeros(CELLS_PER_ROW * shapes.pool_rows, np.int32)
        self._first_fresh_slot = shapes.pool_pages
        self._rows = self._novelty = 0

    def replace(self, pages: Pages, placement: Placement, isv: Isv) -> None:
        """Counts these pages in place of those that were in their slots, and measures `mean_novelty`."""
        cells = np.where(pages["valid"], cells_of(pages, len(self.counts)), NO_CELL)
        self._add(self.cells[placement.slots], -1)
        self._add(cells, 1)
        fresh = placement.fresh_slots >= 0
        self.cells[placement.slots] = cells
        self.cells[self._first_fresh_slot + placement.fresh_slots[fresh]] = cells[fresh]
        if self._rows:
            isv[at.mean_novelty] = self._novelty / (NOVELTY_UNITS * self._rows)

    def novelties(self, page: Indices, step: Indices) -> Floats:
        return novelty_of(self.counts[self.cells[page, step]])

    def _add(self, cells: NDArray[np.integer], change: int) -> None:
        cells, times = np.unique(cells[cells != NO_CELL], return_counts=True)
        self._novelty -= _total_novelty(self.counts[cells])
        self.counts[cells] += change * times
        self._novelty += _total_novelty(self.counts[cells])
        self._rows += change * int(times.sum())


def novelty_of(visits: NDArray[np.int32]) -> Floats:
    """1 for an observation that is held once, falling by equal steps for each doubling, to 0 for a known one.

    A slow fall keeps the agent coming back to the edge of what it knows, until chance has tried each action there.
    """
    return np.maximum(1 - np.log2(np.maximum(visits, 1), dtype=np.float32) / KNOWN_DOUBLINGS, 0)


def _total_novelty(visits: NDArray[np.int32]) -> int:
    return int((novelty_of(visits) * visits * NOVELTY_UNITS).astype(np.int64).sum())


def cells_of(pages: Pages, table_size: int) -> NDArray[np.uint32]:
    """The cell of the observation that each row leads to, [pages, steps]. Of a stack, the newest frame counts."""
    steps = pages["valid"].shape[1]
    hashes, first = np.zeros((len(pages), steps), np.uint64), 0
    for field in ("observations", "frames"):
        if field in (pages.dtype.names or ()):
            numbers = pages[field][:, -steps:]
            places = np.arange(first + 1, first + numbers.shape[2] + 1, dtype=np.uint64)
            hashes += np.einsum("psn,n->ps", numbers.view(f"u{numbers.itemsize}"), mixed(places * GOLDEN))
            first += numbers.shape[2]
    return (1 + ((mixed(hashes) >> np.uint64(32)) * np.uint64(table_size - 1) >> np.uint64(32))).astype(np.uint32)
