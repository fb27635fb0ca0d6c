"""Splitting time, in order, into spans for training, validation and test."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distrib.errors import DistribError
from distrib.market.books import Books
from distrib.market.features import MOST_LEVELS, FeatureSet
from distrib.market.mirror import is_one_sided, with_mirror_image
from distrib.market.settings import MarketSettings, Terms, Timing
from distrib.market.tape import Tape, make_tape

TRAINING, TEST = 0.7, 0.15  # shares of a fold's rows; validation takes what is between
FEWEST_DECISIONS = 20  # in a validation or test span
_MOST_DECISIONS = 1_000_000  # the default limit; more add memory, and little to learn from
_LEAST_MARGIN = 16  # decisions, unless the user gives a horizon
_LARGEST = 1e30  # of a column's values, which observations hold as float32
_HORIZONS = (4, 8, 16, 32, 64)
_ROUND_TRIPS = 2  # that the mid's usual move over the default horizon pays for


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
    features: FeatureSet
    margin: int  # decisions that part a held-out span from the one before, and the fewest in a block of the verdict
    marks_at_fills: bool = True
    mirror: bool = False

    @staticmethod
    def from_stored(stored: Mapping[str, Any]) -> "Market":
        timing, terms = Timing(**stored["timing"]), Terms(**stored["terms"])
        if "features" not in stored:  # format 1, whose network and replay know only the first features and rewards
            features = FeatureSet(stored["levels"], is_extended=False)
            return Market(timing, terms, features, timing.horizon, marks_at_fills=False)
        features = FeatureSet(**{**stored["features"], "columns": tuple(stored["features"]["columns"])})
        return Market(**{**stored, "timing": timing, "terms": terms, "features": features})

    def for_learning(self, tape: Tape) -> Tape:
        """A training span as the actors play it."""
        tape = tape.marked_at_fills() if self.marks_at_fills else tape
        return with_mirror_image(tape) if self.mirror else tape

    def tape(self, books: Books, source: str, held_out: bool, delay: int | None = None) -> Tape:
        """Prepares a span of books for trading.

        A held-out span gives up its first `margin` decisions, which parts it from the span before.
        """
        skip = self.margin if held_out else 0
        levels = self.features.levels
        if levels > (books.levels if books.has_sizes else 0):
            raise DistribError(f"{source} lacks the {levels} level(s) with sizes that this run was trained on.")
        for name, values in zip(self.features.columns, books.features.T, strict=True):
            if (np.abs(values) > _LARGEST).any():
                raise DistribError(f"{source}: the column '{name}' has values beyond ±{_LARGEST:g}. Scale it down.")
        usable = int(books.tradable().sum())
        tape = make_tape(books, self.timing, self.terms, self.features, skip, delay) if usable > 1 else None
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


def market_for(books: Books, settings: MarketSettings, columns: Sequence[str] = (), source: str = "The data") -> Market:
    """Settles what the user has left open, by the first training span alone. `columns` names `books.features`."""
    return market_and_first_tape(books, settings, columns, source)[0]


def market_and_first_tape(
    books: Books, settings: MarketSettings, columns: Sequence[str], source: str
) -> tuple[Market, Tape]:
    """`market_for`, with the tape of the training span that it was settled by."""
    if settings.every and settings.interval_ms:
        raise DistribError("Give 'every' or 'interval_ms', not both.")
    training = books.rows(folds(len(books), settings.folds)[0].training)
    spacings = np.diff(training.times)
    usual = float(np.median(spacings[spacings > 0])) / 1e9 if spacings.any() else 0
    timing = Timing(
        every=settings.every or math.ceil(len(books) / _MOST_DECISIONS),
        interval=math.ceil((settings.interval_ms or 0) * 1e6),
        latency=round(settings.latency_ms * 1e6),
        gap=round((settings.gap_seconds or max(300, 100 * usual)) * 1e9),
        horizon=settings.horizon or _HORIZONS[0],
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
    features = FeatureSet(min(books.levels, MOST_LEVELS) if books.has_sizes else 0, tuple(columns))
    tape = Market(timing, terms, features, margin=0).tape(training, source, held_out=False)
    timing = replace(timing, horizon=settings.horizon or _horizon_for(tape))
    mirror = not is_one_sided(tape) if settings.mirror is None else settings.mirror
    margin = settings.horizon or max(timing.horizon, _LEAST_MARGIN)
    return Market(timing, terms, features, margin, mirror=mirror), tape.labelled(timing.horizon)


def _horizon_for(tape: Tape) -> int:
    """The shortest horizon over which the mid moves enough to pay for a trade. A longer one would only add noise."""
    round_trip = float(np.median(tape.round_trips))
    step = float(np.sqrt(np.mean(tape.moves_after_fills() ** 2)))
    return next((it for it in _HORIZONS if step * math.sqrt(it) >= _ROUND_TRIPS * round_trip), _HORIZONS[-1])
