"""Playing a span once from start to end, and keeping the ledger."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from distrib.market.features import Numbers, Rows
from distrib.market.settings import Terms
from distrib.market.simulator import Fills, Simulator
from distrib.market.tape import BUY, SELL, Tape
from distrib.model.policy import Policy

Trader = Callable[[NDArray[np.float32], Rows], NDArray[np.number]]  # (observations, decisions) -> target units


@dataclass(frozen=True)
class Ledger:
    """The fills of one play, in the order of time. Everything else is worked out from them."""

    tape: Tape
    terms: Terms
    fills: Fills

    @property
    def fees(self) -> Numbers:
        return self.terms.fees(self.fills.quantities, self.fills.values)

    @property
    def cash_flows(self) -> Numbers:
        return -self.fills.values * self.terms.multiplier - self.fees

    @property
    def spread_costs(self) -> Numbers:
        """What the best price cost beyond the mid."""
        return (
            (self._best_prices - self.tape.book_mids(self.fills.books)) * self.fills.quantities * self.terms.multiplier
        )

    @property
    def depth_costs(self) -> Numbers:
        """What the further levels cost beyond the best price."""
        return (self.fills.values - self._best_prices * self.fills.quantities) * self.terms.multiplier

    @property
    def price_move(self) -> float:
        """The profit if every fill had been free and at the mid."""
        return float(-self.fills.quantities @ self.tape.book_mids(self.fills.books) * self.terms.multiplier)

    @property
    def positions(self) -> Numbers:
        """[decisions]: the quantity held when each step ends."""
        fills_so_far = np.searchsorted(self.fills.decisions, np.arange(len(self.tape)), side="right")
        return np.append(0, self.fills.positions)[fills_so_far]

    @property
    def profits(self) -> Numbers:
        """[decisions]: the change in equity at the mid over each step."""
        held = self.positions * self.tape.next_mids * self.terms.multiplier
        return np.bincount(self.fills.decisions, self.cash_flows, len(self.tape)) + np.diff(held, prepend=0)

    @property
    def _best_prices(self) -> Numbers:
        return self.tape.prices[self.fills.books, np.where(self.fills.quantities > 0, BUY, SELL), 0]


def agent(policy: Policy) -> Trader:
    def trade(observations: NDArray[np.float32], decisions: Rows) -> NDArray[np.number]:
        rows = len(observations)
        spaces = policy._spaces
        return policy._act_encoded(spaces.encode_batch(observations, rows), np.ones((rows, spaces.actions), bool))

    return trade


def play(tape: Tape, terms: Terms, episode_steps: int, trader: Trader) -> Ledger:
    """Plays a trader through the span, in consecutive episodes.

    Each starts and ends flat, so they are played side by side.
    """
    starts = episode_starts(tape, episode_steps)
    simulator = Simulator(tape, terms, episode_steps, len(starts))
    simulator.begin(slice(None), starts)
    log: list[Fills] = []
    active = np.ones(len(starts), bool)
    targets = np.zeros(len(starts))
    while active.any():
        targets[active] = trader(simulator.observe()[active], simulator.decision[active])
        active &= ~simulator.step(targets, active, log)[1]
    return Ledger(tape, terms, _in_order(log))


def profits_of(tape: Tape, terms: Terms, episode_steps: int, targets: NDArray[np.number]) -> Numbers:
    """The total profit of each of many scripts of targets, [scripts, decisions], as `play` would give it."""
    starts = episode_starts(tape, episode_steps)
    script = np.arange(len(targets)).repeat(len(starts))
    simulator = Simulator(tape, terms, episode_steps, len(script))
    simulator.begin(slice(None), np.tile(starts, len(targets)))
    active = np.ones(len(script), bool)
    while active.any():
        active &= ~simulator.step(targets[script, simulator.decision].astype(np.float64), active)[1]
    return simulator.cash.reshape(len(targets), len(starts)).sum(axis=1)


def episode_starts(tape: Tape, episode_steps: int) -> Rows:
    """The first decisions of the consecutive episodes that cover a span."""
    return np.concatenate(
        [np.arange(first, last + 1, episode_steps) for first, last in zip(*tape.stretches(), strict=True)]
    )


def buy_and_hold(tape: Tape, terms: Terms) -> Ledger:
    """Buys from book after book until it has the largest long position, and holds that through the ends of episodes.

    It closes the position after a gap like any other trader, and then buys again.
    """
    firsts, lasts = tape.stretches()
    simulator = Simulator(tape, terms, len(tape) + 1, len(firsts))
    simulator.begin(slice(None), firsts)
    log: list[Fills] = []
    active = np.ones(len(firsts), bool)
    while active.any():
        active &= ~simulator.step(np.full(len(firsts), float(terms.max_units)), active, log)[1]
        is_full = simulator.position == terms.max_units * terms.lot_size
        simulator.decision[is_full] = lasts[is_full]  # nothing more happens until the close
    return Ledger(tape, terms, _in_order(log))


def _in_order(log: list[Fills]) -> Fills:
    columns = [np.concatenate([getattr(fills, field.name) for fills in log]) for field in fields(Fills)]
    order = np.argsort(columns[0], kind="stable")
    return Fills(*(column[order] for column in columns))
