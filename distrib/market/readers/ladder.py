"""One side of a book through many changes, with no loop in Python over the changes or the books.

A change sets a size that stands for a span of books, until the next change at its price. A book's levels are the
best of the spans that include it. To find them, time is cut into ever smaller parts. If `levels` spans each stand
through the whole of a part, no worse span can show anywhere in it, so those are dropped before the next cut. Changes
far from the best price go in the first cuts, and the work grows with the changes plus the books' own size.
"""

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Places = NDArray[np.intp]

_PARTS = 8  # into which each cut divides a part


class Ladder:
    """The levels that stand on one side. `outwards` is 1 where higher prices are worse, and -1 where lower ones are."""

    def __init__(self, levels: int, outwards: int) -> None:
        self._levels = levels
        self._outwards = outwards
        self._prices: Floats = np.empty(0)
        self._sizes: Floats = np.empty(0)

    def __len__(self) -> int:
        return len(self._prices)

    def apply(
        self, prices: Floats, sizes: Floats, books: Places, wiped: Places, standing_wiped: int, count: int
    ) -> tuple[Floats, Floats]:
        """Applies changes in order, and gives the best prices and sizes of `count` books, as [count, levels].

        Change i shows from book `books[i]`, and is gone at the latest from book `wiped[i]`, which is `count` if no
        snapshot follows it. `standing_wiped` says the same of the levels that stood before.
        """
        prices = np.concatenate([self._prices, prices + 0.0])  # adding zero makes -0.0 the same price as 0.0
        order = _stable_order(prices * self._outwards)
        prices = prices[order]
        sizes = np.concatenate([self._sizes, sizes])[order]
        starts = np.concatenate([np.zeros(len(self), np.intp), books])[order]
        ends = np.concatenate([np.full(len(self), standing_wiped), wiped])[order]
        ends[:-1] = np.minimum(ends[:-1], np.where(prices[1:] == prices[:-1], starts[1:], count))
        shown = np.flatnonzero((sizes > 0) & (starts < ends))
        prices, sizes = prices[shown], sizes[shown]
        starts, ends = starts[shown], ends[shown]
        self._prices, self._sizes = prices[ends == count], sizes[ends == count]

        # Books in which this side does not change repeat the one before, so only the others are worked out.
        changed = np.zeros(count + 1, bool)
        changed[0] = changed[starts] = changed[ends] = changed[count] = True
        states = np.cumsum(changed) - 1
        spans, firsts = _best_spans(states[starts], states[ends], states.item(count), self._levels)
        firsts = firsts[states[:count]]

        def in_books(values: Floats, empty: float) -> Floats:
            return sliding_window_view(np.append(values, empty).take(spans, mode="clip"), self._levels)[firsts]

        return in_books(prices, np.nan), in_books(sizes, 0)


def _stable_order(values: Floats) -> Places:
    """A stable argsort, by way of small ranks, which NumPy sorts several times faster than floats."""
    encoded = pa.array(values).dictionary_encode()
    distinct = encoded.dictionary.to_numpy()
    ranks = distinct.argsort().argsort().astype(np.min_scalar_type(len(distinct)))
    return ranks[encoded.indices.to_numpy()].argsort(kind="stable")


def _best_spans(starts: Places, ends: Places, count: int, levels: int) -> tuple[Places, Places]:
    """For each of `count` moments, finds the first `levels` spans with start <= moment < end.

    Gives a list of spans' indices, and the place in it where each moment's begin. Where there are too few spans, the
    rest are indices beyond the last.
    """
    width = 1
    while width < count:
        width *= _PARTS
    # Spans that stand throughout come last, so that every part has enough.
    starts = np.append(starts, np.zeros(levels, np.intp)).astype(np.int32)
    ends = np.append(np.where(ends == count, width, ends), np.full(levels, width)).astype(np.int32)
    spans = np.arange(len(starts))  # those that can show in each part, part after part
    origins = np.zeros(1, np.int32)  # each part's first moment
    lengths = np.array([len(spans)])  # how many of `spans` each part has
    while True:
        width = max(width // _PARTS, 1)
        origin = np.repeat(origins, lengths)
        start, end = starts[spans] - origin, ends[spans] - origin
        # The flat index into arrays of [new part, span] puts each new part's spans together, and keeps them in order.
        edges = width * np.arange(_PARTS, dtype=np.int32)[:, None]
        origins = (edges + origins).ravel()
        firsts = (len(spans) * np.arange(_PARTS)[:, None] + np.cumsum(lengths) - lengths).ravel()[origins < count]
        origins = origins[origins < count]
        throughout = np.flatnonzero((start <= edges) & (end >= edges + width))
        first_throughout = np.searchsorted(throughout, firsts)
        if width == 1:
            places = np.empty(count, np.intp)
            places[origins] = first_throughout
            return np.tile(spans, _PARTS)[throughout], places
        touching = np.flatnonzero((start < edges + width) & (end > edges))
        begins = np.searchsorted(touching, firsts)
        lengths = np.searchsorted(touching, throughout[first_throughout + levels - 1], side="right") - begins
        kept = np.arange(lengths.sum()) + np.repeat(begins - np.cumsum(lengths) + lengths, lengths)
        spans = np.tile(spans, _PARTS)[touching[kept]]
