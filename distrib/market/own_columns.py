"""Warnings about the columns that a user adds with --feature: above all, that one seems to know the future."""

import numpy as np

from distrib.market.books import Books
from distrib.market.features import FeatureSet, Numbers, book_features, is_constant, order_flow

# Rank correlations beyond which a forecast is not credible. Over many rows the noise averages out, so a true signal
# can reach more there than with the very next move.
_WITH_THE_NEXT_MOVE, _WITH_LATER_MOVES = 0.5, 0.85
_HORIZONS = np.unique(np.geomspace(2, 2048, 21).round().astype(int)).tolist()  # rows
_FEWEST_MOVES = 50  # that do not overlap; with fewer, chance could pass those limits
_FEWEST_ROWS, _MOST_ROWS = 200, 100_000


def column_warnings(training: Books, chosen: FeatureSet) -> list[str]:
    """Names each column that never varies, or that foretells the price far better than any honest signal does."""
    if not chosen.columns:
        return []
    rows = np.flatnonzero(training.tradable())
    constant = is_constant(training.features[rows])
    books = training.best_levels(max(chosen.levels, 1)).rows(rows[-_MOST_ROWS:])
    leaks = _leaks(books, chosen.levels) if len(books) >= _FEWEST_ROWS else {}
    warnings = []
    for place, name in enumerate(chosen.columns):
        if constant[place]:
            warnings.append(
                f"The column '{name}' hardly varies over the training span, beside its size, so nothing can be "
                "learned from it. If its small changes matter, subtract its level."
            )
        elif place in leaks:
            warnings.append(
                f"The column '{name}' is a likely look-ahead: {leaks[place]}. Check that each of its values was known "
                "at its row's time. If not, no profit of this run is real."
            )
    return warnings


def _leaks(books: Books, levels: int) -> dict[int, str]:
    """The evidence against each suspect column, by its place.

    A column is tried as it is, as its changes, and less the mid, since it may be a later price. Whatever the book's own
    features foretell is taken out first: a column that only restates the book is no look-ahead, however good.
    """
    everywhere = np.arange(len(books))
    known = book_features(books, order_flow(books, everywhere), 0 * everywhere, FeatureSet(levels))
    basis, sizes, _ = np.linalg.svd(np.column_stack([_ranks(values) for values in known.values()]), full_matrices=False)
    basis = basis[:, sizes > 1e-6 * sizes[0]]

    def unexplained(values: Numbers) -> Numbers:
        ranks = _ranks(values)
        rest = ranks - basis @ (ranks @ basis)
        return rest / max(float(np.linalg.norm(rest)), 1)

    mids = books.mids()
    forms = np.array(
        [[unexplained(form) for form in (it, np.diff(it, prepend=it[0]), it - mids)] for it in books.features.T]
    )
    leaks: dict[int, str] = {}
    for what, (moves, limit) in _futures(mids).items():
        correlations = np.abs(forms @ unexplained(moves)).max(axis=1)
        for place in np.flatnonzero(correlations > limit).tolist():
            leaks.setdefault(place, f"it foretells {what} with a correlation of {correlations[place]:.2f}")
    return leaks


def _futures(mids: Numbers) -> dict[str, tuple[Numbers, float]]:
    """What a leaking column might hold, each with the highest credible correlation."""
    now, steps = np.arange(len(mids)), np.diff(mids, append=mids[-1])
    changes = np.flatnonzero(steps)
    futures = {"the mid's next move": (steps, _WITH_THE_NEXT_MOVE)}
    if len(changes) >= _FEWEST_MOVES:
        coming = changes[np.minimum(np.searchsorted(changes, now), len(changes) - 1)]
        futures["the direction in which the mid next moves"] = np.sign(steps[coming]), _WITH_LATER_MOVES
    for rows in _HORIZONS:
        if rows * _FEWEST_MOVES <= len(mids):
            moves = mids[np.minimum(now + rows, len(mids) - 1)] - mids
            futures[f"the mid's move over the next {rows:,} books"] = moves, _WITH_LATER_MOVES
    return futures


def _ranks(values: Numbers) -> Numbers:
    """Ranks about their mean. Values that differ only by rounding share one."""
    _, places, counts = np.unique(values.astype(np.float32), return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places] - len(values) / 2
