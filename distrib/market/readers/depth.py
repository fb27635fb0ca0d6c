"""The prices and sizes of a book's levels."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from distrib.market.readers.numbers import Numbers
from distrib.market.readers.table import Batch

Levels = NDArray[np.float64]

NO_PRICE = 9.2e18  # just under INT64_MAX, Databento's mark for an empty level, however it was rounded


def read(
    batch: Batch, columns: Mapping[str, Sequence[int]], numbers: Numbers, no_price: float = NO_PRICE
) -> dict[str, Levels]:
    """Reads the prices and any sizes, as [rows, levels] for each role."""
    numbers.learn_mark(batch, [columns["bid"][0], columns["ask"][0]])
    numbers.learn_mark(batch, [column for role in columns for column in columns[role][:2]])
    found = {}
    for side, outwards in (("bid", np.less_equal), ("ask", np.greater_equal)):
        prices = np.stack([numbers.read(batch, column, is_price=True) for column in columns[side]])
        prices[abs(prices) >= no_price] = np.nan
        found[side] = prices.T
        if f"{side}_size" not in columns:
            continue
        sizes = np.stack([numbers.read(batch, column) for column in columns[f"{side}_size"]])
        found[f"{side}_size"] = sizes.T
        present = ~np.isnan(prices) & (sizes > 0)
        for level, column in enumerate(columns[f"{side}_size"]):
            if not present[level].all():
                quoted = abs(prices[level]) > 0
                batch.reject(quoted & ~(sizes[level] >= 0), column, "is not a size, though its level has a price")
            if level:  # walking such a book would fill better than its best price
                wrong = present[level] & present[level - 1] & ~outwards(prices[level], prices[level - 1])
                batch.reject(wrong, columns[side][level], "is a better price than the level before it")
    return found


def mark_empty(prices: Levels, sizes: Levels) -> int:
    """Empties each level from the first empty one outwards. Counts the rows that lose quotes by it."""
    if sizes.min(initial=1) > 0 and not np.isnan(prices.min(initial=0)):  # the least of any NaN is NaN
        return 0
    empty = np.isnan(prices) | ~(sizes > 0)
    beyond = np.logical_or.accumulate(empty, axis=1)
    prices[beyond], sizes[beyond] = np.nan, 0
    return int((beyond & ~empty).any(axis=1).sum())
