"""The pool, and how pages enter it."""

import numpy as np

from distrib.isv import Isv, at
from distrib.learner.backend import Placement, Shapes
from distrib.learner.cpu.priorities import Priorities
from distrib.learner.cpu.visits import Visits
from distrib.replay.pages import NO_ERROR, Pages, joined, raw


class Pool:
    def __init__(self, shapes: Shapes, fanout: int) -> None:
        self.pages = np.zeros(shapes.pool_pages + shapes.fresh_pages, shapes.page_format.dtype)
        self.priorities = Priorities(shapes.pool_rows, fanout)
        self.errors = self.priorities.errors[: shapes.pool_rows].reshape(shapes.pool_pages, -1)
        self.visits = Visits(shapes)
        self.filled_pages = self.filled_fresh_pages = 0


def insert(pool: Pool, pages: Pages, placement: Placement, isv: Isv) -> int:
    """Copies pages in, and returns how many numbers were skipped for not being finite.

    A row with such a number stops being `valid`. It is then never drawn, and n-step returns stop before
    it. A row whose error alone is such a number starts again as a new row.
    """
    pages = joined(pages)
    seen = np.isfinite(pages["observations"]).all(axis=2)
    if "frames" in (pages.dtype.names or ()) and pages["frames"].dtype == np.float32:  # these are never stacked
        seen &= np.isfinite(pages["frames"]).all(axis=2)
    finite = seen[:, :-1] & seen[:, 1:] & np.isfinite(pages["rewards"]) & np.isfinite(pages["log_probs"])
    skipped = (pages["valid"] & ~finite)[: placement.new_pages].sum()
    pages["valid"] &= finite
    errors = pages["errors"]
    skipped += (pages["valid"] & ~np.isfinite(errors)).sum()
    errors = np.where(np.isfinite(errors) & (errors >= 0), errors, isv[at.new_row_error])

    fresh = placement.fresh_slots >= 0
    raw(pool.pages)[placement.slots] = raw(pages)
    raw(pool.pages)[len(pool.errors) + placement.fresh_slots[fresh]] = raw(pages)[fresh]
    pool.errors[placement.slots] = np.where(pages["valid"], errors, NO_ERROR)
    pool.visits.replace(pages, placement, isv)
    pool.filled_pages, pool.filled_fresh_pages = placement.filled_pages, placement.filled_fresh_pages

    steps = pool.errors.shape[1]
    rows = placement.slots.astype(np.intp)[:, None] * steps + np.arange(steps)
    pool.priorities.rebuild(np.unique(rows // pool.priorities.fanout), isv[at.per_alpha], isv[at.priority_floor])
    return int(skipped)
