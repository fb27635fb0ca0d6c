"""Accounts that trade on a tape, stepped together as arrays. They take liquidity only, and move no later book."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrib.market.features import Numbers, Rows
from distrib.market.settings import Terms
from distrib.market.tape import BUY, NO_BOOK, SELL, Tape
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


@dataclass(frozen=True)
class Fills:
    """Filled orders, as columns. Quantities and values are positive for a purchase."""

    decisions: Rows
    books: Rows
    quantities: Numbers
    values: Numbers  # the sum of price × quantity
    positions: Numbers  # afterwards
    beyond_book: Numbers  # the quantity of a forced close that the book could not take
    forced: Mask
    closed_trade: Mask


def walk(tape: Tape, books: Rows, wanted: Numbers, forced: Mask) -> tuple[Numbers, Numbers, Numbers]:
    """The quantities that fill, their values, and what lay beyond the book.

    An order takes level after level, and fills in part if they run out. A forced close cannot: its rest
    pays the last level's price.
    """
    side, size = np.where(wanted > 0, BUY, SELL), np.abs(wanted)
    prices = tape.prices[books, side]
    reached = np.minimum(tape.sizes[books, side].cumsum(axis=1), size[:, None])
    beyond = (size - reached[:, -1]) * forced
    values = np.einsum("ij,ij->i", np.diff(reached, axis=1, prepend=0), prices) + beyond * prices[:, -1]
    return np.sign(wanted) * np.where(forced, size, reached[:, -1]), np.sign(wanted) * values, beyond


class Simulator:
    def __init__(self, tape: Tape, terms: Terms, episode_steps: int, count: int) -> None:
        self.tape = tape
        self._terms = terms
        self._episode_steps = episode_steps
        self.decision, self.steps_left = np.zeros((2, count), np.intp)
        self._state = np.zeros((10, count))
        # The unit state. Cash is after fees, and equity is at the mid.
        self.position, self.entry_price, self.cash, self.fees, self.equity = self._state[:5]
        # The trade context.
        self._age, self._unrealised, self._best, self._worst, self._since_fill = self._state[5:]

    def begin(self, which: Mask | slice, decisions: Rows) -> None:
        self._state[:, which] = 0
        self.decision[which] = decisions
        self.steps_left[which] = self._episode_steps

    def observe(self) -> NDArray[np.float32]:
        terms = self._terms
        features = self.tape.features
        unit = terms.lot_size * terms.multiplier
        observations = np.empty((len(self.decision), len(ACCOUNT_FEATURES) + features.shape[1]), np.float32)
        observations[:, len(ACCOUNT_FEATURES) :] = features[self.decision]
        observations.T[: len(ACCOUNT_FEATURES)] = (
            self.position / terms.lot_size,
            (self.tape.mids[self.decision] - self.entry_price) * (self.position != 0),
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

    def step(self, targets: Numbers, active: Mask, log: list[Fills] | None = None) -> tuple[Numbers, Mask, Rows]:
        """Moves the active accounts toward `targets`, in units. Gives rewards, episode ends and closed trades.

        An episode's last step ignores its target and closes the position, as does a gap.
        """
        tape = self.tape
        terms = self._terms
        decision = self.decision
        last = self.steps_left == 1
        closed = np.zeros(len(decision), np.intp)
        self._age += self.position != 0
        self._since_fill += 1
        wanted = np.where(last, 0, targets * terms.lot_size)
        self._trade(active, tape.fill_books[decision], wanted, last, closed, log)
        closing = active & (tape.close_books[decision] != NO_BOOK)
        if closing.any():
            self._trade(closing, tape.close_books[decision], np.zeros_like(wanted), closing, closed, log)

        mid = tape.next_mids[decision]
        rewards = np.where(active, self.cash + self.position * mid * terms.multiplier - self.equity, 0)
        self.equity += rewards
        self._unrealised[:] = self.position / terms.lot_size * (mid - self.entry_price)
        np.maximum(self._best, self._unrealised, out=self._best)
        np.minimum(self._worst, self._unrealised, out=self._worst)
        self.steps_left -= active
        self.decision += active & ~closing
        return rewards, closing | (active & last), closed

    def _trade(
        self, active: Mask, books: Rows, wanted: Numbers, forced: Mask, closed: Rows, log: list[Fills] | None
    ) -> None:
        terms = self._terms
        who = np.flatnonzero(active & (books != NO_BOOK) & (wanted != self.position))
        before, wanted = self.position[who], wanted[who]
        quantities, values, beyond = walk(self.tape, books[who], wanted - before, forced[who])
        after = before + quantities
        after = np.where(np.abs(after - wanted) < DUST * terms.lot_size, wanted, after)
        after[np.abs(after) < DUST * terms.lot_size] = 0
        fees = terms.fees(quantities, values)
        filled = quantities != 0
        self.position[who] = after
        self.cash[who] -= values * terms.multiplier + fees
        self.fees[who] += fees
        self._since_fill[who[filled]] = 0

        # A trade ends when the position returns to zero or changes sign.
        turned = np.sign(after) != np.sign(before)
        ended, added = turned & (before != 0), ~turned & (np.abs(after) > np.abs(before))
        closed[who] += ended
        self.entry_price[who[added]] = (self.entry_price[who] * before + values)[added] / after[added]
        new = who[turned]
        self.entry_price[new] = values[turned] / quantities[turned] * (after[turned] != 0)
        self._age[new] = self._best[new] = self._worst[new] = 0
        if log is not None:
            columns = self.decision[who], books[who], quantities, values, after, beyond, forced[who], ended
            log.append(Fills(*(column[filled] for column in columns)))
