"""A span of books, prepared for trading: when decisions fall, what each sees, and which book fills it.

None of this depends on what the agent does, so it is worked out once, and a step only looks it up.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from distrib.market.books import Books
from distrib.market.features import FeatureSet, Numbers, Rows, book_features, is_constant, order_flow
from distrib.market.settings import Terms, Timing
from distrib.model.gates import FORECAST_EDGES

NO_BOOK = -1
BUY, SELL = 0, 1


@dataclass(frozen=True)
class Tape:
    times: NDArray[np.int64]  # [decisions]
    mids: Numbers
    next_mids: Numbers  # where the step ends: at the next decision, or at the book that closes the position
    marks: Numbers  # the price at which the step's reward values the position
    features: NDArray[np.float32]  # [decisions, features]
    feature_names: tuple[str, ...]
    round_trips: Numbers  # what it costs to open and close a position, as a move of the price
    labels: NDArray[np.uint8]  # the bin of the mid's coming move, from 1; 0 where a gap or the span's end hides it
    fill_books: Rows  # the book that an order meets, or NO_BOOK if a gap or the end comes first
    close_books: Rows  # the first book after a gap, or the contract's or span's last, if reached; else NO_BOOK

    book_times: NDArray[np.int64]  # [books]
    prices: Numbers  # [books, BUY or SELL, levels]: the asks and the bids. An empty level repeats the one before
    sizes: Numbers

    def __len__(self) -> int:
        return len(self.times)

    def book_mids(self, books: Rows) -> Numbers:
        return (self.prices[books, BUY, 0] + self.prices[books, SELL, 0]) / 2

    def feature_scales(self) -> tuple[Numbers, Numbers]:
        """Each feature's mean and standard deviation. A constant one gets its own size as the latter, or 1."""
        centres, spreads = self.features.mean(axis=0, dtype=np.float64), self.features.std(axis=0, dtype=np.float64)
        return centres, np.where(is_constant(self.features), np.where(centres == 0, 1, np.abs(centres)), spreads)

    def fill_mids(self) -> Numbers:
        """The mid of the book that each decision's order meets, or the decision's own where there is none."""
        return np.where(self.fill_books == NO_BOOK, self.mids, self.book_mids(self.fill_books))

    def moves_after_fills(self, horizon: int = 1) -> Numbers:
        """The mid's move from each decision's fill to the fill `horizon` decisions on, or to the last before a gap."""
        mids, now = self.fill_mids(), np.arange(len(self))
        lasts = self.stretches()[1]
        return mids[np.minimum(now + horizon, lasts[np.searchsorted(lasts, now)])] - mids

    def labelled(self, horizon: int) -> "Tape":
        """This tape with labels for the mid's move over `horizon` decisions."""
        now, lasts = np.arange(len(self)), self.stretches()[1]
        ahead = np.minimum(now + horizon, len(self) - 1)
        # Rounded, so that a move of just the cost is not decided by the arithmetic.
        moves = np.round((self.mids[ahead] - self.mids) / self.round_trips, 6)
        outwards = np.searchsorted(FORECAST_EDGES[FORECAST_EDGES > 0], np.abs(moves))
        bins = len(FORECAST_EDGES) // 2 + np.sign(moves) * outwards
        is_known = now + horizon <= lasts[np.searchsorted(lasts, now)]
        return replace(self, labels=np.where(is_known, bins + 1, 0).astype(np.uint8))

    def marked_at_fills(self) -> "Tape":
        """This tape with rewards that value a position where the next order would fill.

        Until then the agent cannot change the position. So each reward holds just the move that its own action is
        exposed to, and none that an earlier one had settled. An episode's rewards still sum to its profit.
        """
        following = np.append(self.fill_mids()[1:], 0)
        return replace(self, marks=np.where(self.close_books == NO_BOOK, following, self.next_mids))

    def stretches(self) -> tuple[Rows, Rows]:
        """The first and the last decision of each stretch between gaps."""
        lasts = np.flatnonzero(self.close_books != NO_BOOK)
        return np.append(0, lasts + 1)[:-1], lasts


def make_tape(
    books: Books, timing: Timing, terms: Terms, chosen: FeatureSet, skip: int = 0, delay: int | None = None
) -> Tape:
    """Prepares books for trading. The first `skip` decisions are left out, but still serve as the others' past.

    With `delay`, the decisions stay where they are, and orders take that long instead of the latency. An agent would
    then see fills early, so such a tape is only for playing given positions again.
    """
    tradable = np.flatnonzero(books.tradable())
    times = books.times[tradable]
    last = len(tradable) - 1
    after_gaps = np.flatnonzero(np.diff(times) > timing.gap) + 1
    contract_lasts = np.append(np.flatnonzero(np.diff(books.contracts[tradable])), last)
    decisions, fills, ends, closing = _schedule(times, timing, after_gaps, contract_lasts)

    if delay is not None:
        closes = np.union1d(after_gaps, contract_lasts)
        latest = closes[np.searchsorted(closes, decisions, side="right")]
        delayed = np.minimum(np.searchsorted(times, times[decisions] + delay, side="right"), latest)
        fills = np.where(fills <= last, delayed, fills)

    def mids(places: Rows) -> Numbers:
        return books.mids(tradable[places])

    stretch: Rows = np.cumsum(closing) - closing
    seen = books.best_levels(max(chosen.levels, 1)).rows(tradable[decisions])
    features = book_features(seen, order_flow(books, tradable)[decisions], np.searchsorted(stretch, stretch), chosen)
    mid = mids(decisions)

    kept = slice(skip, None)
    fills, closes = np.where(fills <= last, fills, NO_BOOK)[kept], np.where(closing, ends, NO_BOOK)[kept]
    used = np.union1d(fills[fills != NO_BOOK], closes[closes != NO_BOOK])
    rows = tradable[used]
    prices = np.stack([books.ask_prices[rows], books.bid_prices[rows]], axis=1)
    for level in range(1, books.levels):
        np.copyto(prices[..., level], prices[..., level - 1], where=np.isnan(prices[..., level]))
    next_mids = mids(ends)[kept]
    return Tape(
        times=times[decisions][kept],
        mids=mid[kept],
        next_mids=next_mids,
        marks=next_mids,
        features=np.stack([values[kept].astype(np.float32) for values in features.values()], axis=1),
        feature_names=tuple(features),
        round_trips=(features["spread"] + 2 * terms.fees(1, mid) / terms.multiplier)[kept],
        labels=np.zeros(len(next_mids), np.uint8),
        fill_books=np.where(fills == NO_BOOK, NO_BOOK, np.searchsorted(used, fills)),
        close_books=np.where(closes == NO_BOOK, NO_BOOK, np.searchsorted(used, closes)),
        book_times=books.times[rows],
        prices=prices,
        sizes=np.stack([books.ask_sizes[rows], books.bid_sizes[rows]], axis=1),
    ).labelled(timing.horizon)


def _schedule(
    times: NDArray[np.int64], timing: Timing, after_gaps: Rows, contract_lasts: Rows
) -> tuple[Rows, Rows, Rows, NDArray[np.bool_]]:
    """Returns each decision's row, its fill's row, its step's last row, and whether that step closes the position.

    A decision waits until an order of the one before could have filled. So no order is ever pending when the
    agent looks, and nothing that it sees can show a fill early.

    A contract's last book ends a stretch as the span's last book does, so no position is held through a roll.
    """
    count = len(times)
    rows = np.arange(len(times))
    fills = np.searchsorted(times, times + timing.latency, side="right")
    due = np.searchsorted(times, times + timing.interval) if timing.interval else rows + timing.every
    next_gap = np.append(after_gaps, count)[np.searchsorted(after_gaps, rows, side="right")]
    contract_last = contract_lasts[np.searchsorted(contract_lasts, rows)]
    following = np.minimum(np.maximum(due, fills), np.minimum(next_gap, contract_last))

    chain = []
    row = 0
    for last in contract_lasts.tolist():
        while row < last:
            chain.append(row)
            row = following.item(row)
        row = last + 1
    decisions = np.array(chain, np.intp)
    ends, next_gap, fills = following[decisions], next_gap[decisions], fills[decisions]
    contract_last = contract_last[decisions]
    fills = np.where((fills < next_gap) & (fills <= contract_last), fills, count)
    return decisions, fills, ends, (ends == next_gap) | (ends == contract_last)
