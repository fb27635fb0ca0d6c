"""The fitted linear baseline: a ridge regression of the coming move on the agent's own features of the book.

The weights are fitted on the training span. The penalty, the horizon, the threshold and the way out of a position
are chosen on the validation span, by profit after costs where that applies.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from distrib.market.features import Numbers
from distrib.market.play import profits_of
from distrib.market.settings import Terms
from distrib.market.tape import Tape

HORIZONS = (1, 2, 4, 8, 16, 32, 64)  # decisions
PENALTIES = (0.001, 0.01, 0.1, 1, 10)  # over the number of rows
THRESHOLDS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3)  # in standard deviations of the forecast
_FURTHEST = 4  # spreads from its mean, that a feature counts for


@dataclass(frozen=True)
class LinearModel:
    """Takes the largest position on the forecast's side, once the forecast passes the threshold."""

    centres: Numbers
    spreads: Numbers
    weights: Numbers
    horizon: int = 1
    threshold: float = math.inf  # a move of the price; infinite if no threshold made a profit
    exits: bool = False  # whether it goes flat when the forecast changes sign, or holds on to the opposite threshold

    def inputs(self, tape: Tape) -> Numbers:
        return ((tape.features - self.centres) / self.spreads).clip(-_FURTHEST, _FURTHEST)

    def sides(self, forecasts: Numbers) -> np.ndarray:
        """The wanted side at each decision: 1, 0 or -1."""
        signs, now = np.sign(forecasts).astype(np.int8), np.arange(len(forecasts))
        is_strong = np.abs(forecasts) > self.threshold
        decides = is_strong | (self.exits & (np.diff(signs, prepend=0) != 0))
        return (signs * is_strong)[np.maximum.accumulate(now * decides)]

    def targets(self, tape: Tape, terms: Terms) -> Numbers:
        return self.sides(self.inputs(tape) @ self.weights) * float(terms.max_units)


def fit_linear(training: Tape, validation: Tape, terms: Terms, episode_steps: int) -> LinearModel:
    """The model that earns most on validation. If none earns anything there, it is one that never trades."""
    centres, spreads = training.feature_scales()
    best = LinearModel(centres, spreads, np.zeros(len(centres)))
    most = 0.0
    inputs, held_out = best.inputs(training), best.inputs(validation)
    covariance = inputs.T @ inputs / len(inputs)
    for horizon in HORIZONS:
        moves = training.moves_after_fills(horizon)
        moments = (moves - moves.mean()) @ inputs / len(inputs)
        fits = [np.linalg.solve(covariance + penalty * np.eye(len(centres)), moments) for penalty in PENALTIES]
        weights = _closest(fits, held_out, validation.moves_after_fills(horizon))
        spread = math.sqrt(weights @ covariance @ weights)
        models = [
            replace(best, weights=weights, horizon=horizon, threshold=threshold * spread, exits=exits)
            for threshold, exits in product(THRESHOLDS, (False, True))
        ]
        forecasts = held_out @ weights
        targets = np.array([model.sides(forecasts) for model in models]) * terms.max_units
        profits = profits_of(validation, terms, episode_steps, targets)
        if profits.max() > most:
            best, most = models[profits.argmax()], profits.max()
    return best


def _closest(fits: list[Numbers], inputs: Numbers, moves: Numbers) -> Numbers:
    """The weights whose forecasts have the least squared error."""
    return min(fits, key=lambda weights: float(np.sum((inputs @ weights - moves) ** 2)))
