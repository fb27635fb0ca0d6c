"""Accounts that trade on a tape, stepped together as arrays. They take liquidity only, and move no later book."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrib.market.accounts import DUST, Accounts
from distrib.market.features import Numbers, Rows
from distrib.market.settings import Terms
from distrib.market.tape import BUY, NO_BOOK, SELL, Tape
from distrib.model.argmax import Mask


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


class Simulator(Accounts):
    def __init__(self, tape: Tape, terms: Terms, episode_steps: int, count: int) -> None:
        super().__init__(terms, episode_steps, count)
        self.tape = tape
        self.decision = np.zeros(count, np.intp)
        self._rewarded = np.zeros(count)  # the sum of the episode's rewards

    def begin(self, which: Mask | slice, decisions: Rows) -> None:
        self.clear(which)
        self.decision[which] = decisions
        self._rewarded[which] = 0

    def observe(self) -> NDArray[np.float32]:
        return self.observations(self.tape.mids[self.decision], self.tape.features[self.decision])

    def step(self, targets: Numbers, active: Mask, log: list[Fills] | None = None) -> tuple[Numbers, Mask, Rows]:
        """Moves the active accounts toward `targets`, in units. Gives rewards, episode ends and closed trades.

        An episode's last step ignores its target and closes the position, as does a gap.
        """
        tape = self.tape
        decision = self.decision
        last = self.steps_left == 1
        closed = np.zeros(len(decision), np.intp)
        self.age()
        wanted = np.where(last, 0, targets * self.terms.lot_size)
        self._trade(active, tape.fill_books[decision], wanted, last, closed, log)
        closing = active & (tape.close_books[decision] != NO_BOOK)
        if closing.any():
            self._trade(closing, tape.close_books[decision], np.zeros_like(wanted), closing, closed, log)

        self.mark(tape.next_mids[decision], active)
        worth = np.where(active, self.worth(tape.marks[decision]), self._rewarded)
        rewards, self._rewarded = worth - self._rewarded, worth
        self.decision += active & ~closing
        return rewards, closing | (active & last), closed

    def _trade(
        self, active: Mask, books: Rows, wanted: Numbers, forced: Mask, closed: Rows, log: list[Fills] | None
    ) -> None:
        who = np.flatnonzero(active & (books != NO_BOOK) & (wanted != self.position))
        before, wanted = self.position[who], wanted[who]
        quantities, values, beyond = walk(self.tape, books[who], wanted - before, forced[who])
        after = before + quantities
        after = np.where(np.abs(after - wanted) < DUST * self.terms.lot_size, wanted, after)
        ended = self.fill(who, quantities, values, after)
        closed[who] += ended
        if log is not None:
            where = self.decision[who], books[who]
            columns = *where, quantities, values, self.position[who], beyond, forced[who], ended
            log.append(Fills(*(column[quantities != 0] for column in columns)))
