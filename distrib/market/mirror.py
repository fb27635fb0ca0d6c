"""Showing the agent each training book twice: as it was, and with bids and asks swapped and every move reversed.

Most of what a book foretells holds for both sides alike. In its mirror image, the drift and every other accident
that favoured one side cancel out, so there is less noise to learn by heart.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from distrib.market.features import COLUMN_PREFIX, takes_a_side
from distrib.market.tape import NO_BOOK, Tape
from distrib.model.gates import FORECAST_BINS

# Standard errors. With a thousand products of features, chance alone passes this once in about 2,000 series.
_ONE_SIDED = 5
_FURTHEST = 3  # spreads from its mean, that a feature counts for
_STEP_ROWS = 1 << 16  # looked at together, to bound the memory


def mirrored(tape: Tape) -> Tape:
    """The tape's mirror image. Prices are negated, which keeps every fee and spread as it was.

    A column of the user's is taken to be a signal of direction, and is reflected about its mean.
    """
    is_column = np.char.startswith(tape.feature_names, COLUMN_PREFIX)
    centres = np.where(is_column, tape.features.mean(axis=0, dtype=np.float64), 0).astype(np.float32)
    return replace(
        tape,
        mids=-tape.mids,
        next_mids=-tape.next_mids,
        marks=-tape.marks,
        features=np.where(_sided(tape), 2 * centres - tape.features, tape.features),
        labels=np.where(tape.labels > 0, FORECAST_BINS + 1 - tape.labels, 0).astype(np.uint8),
        prices=-tape.prices[:, ::-1],
        sizes=tape.sizes[:, ::-1],
    )


def with_mirror_image(tape: Tape) -> Tape:
    """The tape, and then its mirror image. A tape ends with a forced close, so no episode spans the two."""
    image = mirrored(tape)
    shifted = {
        name: np.where(books == NO_BOOK, NO_BOOK, books + len(tape.book_times))
        for name, books in (("fill_books", tape.fill_books), ("close_books", tape.close_books))
    }
    arrays = {name: it for name, it in (vars(image) | shifted).items() if isinstance(it, np.ndarray)}
    joined: dict[str, Any] = {name: np.concatenate([getattr(tape, name), it]) for name, it in arrays.items()}
    return replace(tape, **joined)


def is_one_sided(tape: Tape) -> bool:
    """Whether the tape holds a signal that its mirror image would cancel.

    Such a signal stays the same in the mirror, while the move that it foretells is reversed. So each feature and each
    product of two that stays the same is tested against the moves that follow.
    """
    moves = tape.moves_after_fills()
    moves = moves - moves.mean()
    centres, spreads = tape.feature_scales()
    centres[_sided(tape) & ~np.char.startswith(tape.feature_names, COLUMN_PREFIX)] = 0
    sided = np.append(_sided(tape), False)  # the last input is a constant, whose products are the features themselves
    sums, variances = np.zeros((2, len(sided), len(sided)))
    for start in range(0, len(tape), _STEP_ROWS):
        rows = slice(start, start + _STEP_ROWS)
        inputs = ((tape.features[rows] - centres) / spreads).clip(-_FURTHEST, _FURTHEST)
        inputs = np.column_stack([inputs, np.ones(len(inputs))])
        weighted = inputs * moves[rows, None]
        sums += weighted.T @ inputs
        variances += (weighted**2).T @ inputs**2
    return bool((sums**2 > _ONE_SIDED**2 * variances)[sided == sided[:, None]].any())


def _sided(tape: Tape) -> np.ndarray:
    return np.array([takes_a_side(name) for name in tape.feature_names])
