"""The book-keeping of trading accounts, and what the agent sees of its own."""

import numpy as np
from numpy.typing import NDArray

from distrib.market.features import Numbers, Rows
from distrib.market.settings import Terms
from distrib.model.argmax import Mask

# The observation's first columns. Money is in price × units, so that it does not depend on the contract.
ACCOUNT_FEATURES = (
    "position",  # in units; the gates read it from here
    "entry_distance",
    "episode_profit",
    "episode_fees",
    "trade_age",
    "unrealised_profit",
    "best_excursion",
    "worst_excursion",
    "steps_since_fill",
    "time_left",
)

DUST = 1e-9  # a position within this share of a lot of its target, or of zero, is rounded to it


class Accounts:
    """Accounts side by side, as arrays. A step is `age`, then `fill` for each trade, and then `mark`."""

    def __init__(self, terms: Terms, episode_steps: int, count: int) -> None:
        self.terms = terms
        self.steps_left = np.zeros(count, np.intp)
        self._episode_steps = episode_steps
        self._state = np.zeros((10, count))
        # The unit state. Cash is after fees, and equity is at the mid.
        self.position, self.entry_price, self.cash, self.fees, self.equity = self._state[:5]
        # The trade context.
        self._age, self._unrealised, self._best, self._worst, self._since_fill = self._state[5:]

    def clear(self, which: Mask | slice) -> None:
        """Starts an episode, flat."""
        self._state[:, which] = 0
        self.steps_left[which] = self._episode_steps

    def observations(self, mids: Numbers, features: NDArray[np.floating]) -> NDArray[np.float32]:
        """Each account's ACCOUNT_FEATURES, followed by its row of the book's `features`."""
        terms = self.terms
        unit = terms.lot_size * terms.multiplier
        observations = np.empty((len(mids), len(ACCOUNT_FEATURES) + features.shape[1]), np.float32)
        observations[:, len(ACCOUNT_FEATURES) :] = features
        observations.T[: len(ACCOUNT_FEATURES)] = (
            self.position / terms.lot_size,
            (mids - self.entry_price) * (self.position != 0),
            self.equity / unit,
            self.fees / unit,
            np.log1p(self._age),
            self._unrealised,
            self._best,
            self._worst,
            np.log1p(self._since_fill),
            self.steps_left / self._episode_steps,
        )
        return observations

    def age(self) -> None:
        self._age += self.position != 0
        self._since_fill += 1

    def fill(self, who: Rows, quantities: Numbers, values: Numbers, after: Numbers) -> Mask:
        """Books fills that leave the positions `after`, and marks those that closed a trade.

        A trade closes when the position returns to zero or changes sign.
        """
        terms = self.terms
        before = self.position[who]
        after = np.where(np.abs(after) < DUST * terms.lot_size, 0, after)
        fees = terms.fees(quantities, values)
        self.position[who] = after
        self.cash[who] -= values * terms.multiplier + fees
        self.fees[who] += fees
        self._since_fill[who[quantities != 0]] = 0

        turned = np.sign(after) != np.sign(before)
        added = ~turned & (np.abs(after) > np.abs(before))
        self.entry_price[who[added]] = (self.entry_price[who] * before + values)[added] / after[added]
        new = who[turned]
        self.entry_price[new] = values[turned] / quantities[turned] * (after[turned] != 0)
        self._age[new] = self._best[new] = self._worst[new] = 0
        return turned & (before != 0)

    def mark(self, mids: Numbers, active: Mask) -> None:
        """Ends the step of the active accounts, and values their positions at these mids."""
        np.copyto(self.equity, self.worth(mids), where=active)
        self._unrealised[:] = self.position / self.terms.lot_size * (mids - self.entry_price)
        np.maximum(self._best, self._unrealised, out=self._best)
        np.minimum(self._worst, self._unrealised, out=self._worst)
        self.steps_left -= active

    def worth(self, prices: Numbers) -> Numbers:
        return self.cash + self.position * prices * self.terms.multiplier
