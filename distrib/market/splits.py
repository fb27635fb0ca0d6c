"""Splitting time, in order, into spans for training, validation and test."""

import math
from dataclasses import dataclass

import numpy as np

from distrib.errors import DistribError
from distrib.market.books import Books
from distrib.market.features import MOST_LEVELS
from distrib.market.settings import MarketSettings, Terms, Timing
from distrib.market.tape import Tape, make_tape

TRAINING, TEST = 0.7, 0.15  # shares of a fold's rows; validation takes what is between
FEWEST_DECISIONS = 20  # in a validation or test span
_MOST_DECISIONS = 1_000_000  # the default limit; more add memory, and little to learn from


@dataclass(frozen=True)
class Fold:
    training: slice  # of rows
    validation: slice
    test: slice


@dataclass(frozen=True)
class Market:
    """How a run turns books into tapes. It is fixed when training starts, and stored with the run."""

    timing: Timing
    terms: Terms
    levels: int  # the number of book levels that the features use

    def tape(self, books: Books, source: str, held_out: bool, delay: int | None = None) -> Tape:
        """Prepares a span of books for trading.

        A held-out span gives up its first `horizon` decisions, which parts it from the span before.
        """
        skip = self.timing.horizon if held_out else 0
        if self.levels > (books.levels if books.has_sizes else 0):
            raise DistribError(f"{source} lacks the {self.levels} level(s) with sizes that this run was trained on.")
        usable = int(books.tradable().sum())
        tape = make_tape(books, self.timing, self.terms, self.levels, skip, delay) if usable > 1 else None
        if tape is None or len(tape) < FEWEST_DECISIONS:
            raise DistribError(
                f"{source} has too few rows for the split: a span of {len(books):,} rows, "
                f"{usable:,} of them tradable, gives "
                f"{len(tape or ()):,} decisions after a gap of {skip}, and {FEWEST_DECISIONS} are needed. "
                "Bring more data, or lower 'horizon', 'every', 'interval_ms', 'latency_ms' or 'folds'."
            )
        return tape


def folds(rows: int, count: int) -> list[Fold]:
    """Splits the rows by a window that walks forward one test span at a time, so the test spans follow each other."""
    window = rows / (1 + (count - 1) * TEST)

    def edge(fold: int, share: float) -> int:
        return round(round(window * (fold * TEST + share), 6))

    return [
        Fold(
            slice(edge(fold, 0), edge(fold, TRAINING)),
            slice(edge(fold, TRAINING), edge(fold, 1 - TEST)),
            slice(edge(fold, 1 - TEST), edge(fold + 1, 1 - TEST)),
        )
        for fold in range(count)
    ]


def market_for(books: Books, settings: MarketSettings) -> Market:
    if settings.every and settings.interval_ms:
        raise DistribError("Give 'every' or 'interval_ms', not both.")
    spacings = np.diff(books.times[folds(len(books), settings.folds)[0].training])
    usual = float(np.median(spacings[spacings > 0])) / 1e9 if spacings.any() else 0
    timing = Timing(
        every=settings.every or math.ceil(len(books) / _MOST_DECISIONS),
        interval=math.ceil((settings.interval_ms or 0) * 1e6),
        latency=round(settings.latency_ms * 1e6),
        gap=round((settings.gap_seconds or max(300, 100 * usual)) * 1e9),
        horizon=settings.horizon,
        episode_steps=settings.episode_steps,
    )
    fees_given = settings.fee_bps is not None or settings.fee_per_lot is not None
    terms = Terms(
        settings.lot_size,
        settings.multiplier,
        settings.max_units,
        settings.fee_bps or 0,
        settings.fee_per_lot or 0,
        fees_given,
    )
    return Market(timing, terms, min(books.levels, MOST_LEVELS) if books.has_sizes else 0)
