"""What an agent's profit is compared with: simple traders, and other fees and latencies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distrib.isv import at
from distrib.market.accounts import ACCOUNT_FEATURES
from distrib.market.books import Books
from distrib.market.play import Ledger, Trader, agent, buy_and_hold, play
from distrib.market.splits import Market
from distrib.market.tape import Tape
from distrib.model.gates import POSITION_INPUT
from distrib.model.policy import Policy

FEES_BPS = (0, 0.1, 0.25, 0.5, 1, 2, 5)
LATENCIES_MS = (0, 1, 10, 50, 100, 500, 1000)
IMBALANCE_THRESHOLD = 0.6


@dataclass(frozen=True)
class Trial:
    """One policy, and the books that it is tested on."""

    policy: Policy
    books: Books
    market: Market
    source: str

    @cached_property
    def tape(self) -> Tape:
        return self.market.tape(self.books, self.source, held_out=True)

    @cached_property
    def ledger(self) -> Ledger:
        return self.played_by(lambda _, decisions: self._orders[decisions])

    @cached_property
    def _orders(self) -> np.ndarray:
        """The target that the agent sets at each decision."""
        orders = np.zeros(len(self.tape))
        trader = agent(self.policy)

        def recorded(observations: np.ndarray, decisions: np.ndarray) -> np.ndarray:
            orders[decisions] = trader(observations, decisions)
            return orders[decisions]

        self.played_by(recorded)
        return orders

    def played_by(self, trader: Trader) -> Ledger:
        return play(self.tape, self.market.terms, self.market.timing.episode_steps, trader)

    def at_latency(self, milliseconds: float) -> Ledger:
        """Replays the agent's orders, sent at the same times, with another latency.

        Only their fills are comparable, not the equity between them.
        """
        tape = self.market.tape(self.books, self.source, held_out=True, delay=round(milliseconds * 1e6))
        return play(
            tape, self.market.terms, self.market.timing.episode_steps, lambda _, decisions: self._orders[decisions]
        )


def baselines(has_sizes: bool) -> dict[str, Callable[[Trial], Ledger]]:
    rules: dict[str, Callable[[Trial], Ledger]] = {
        "flat": lambda trial: trial.played_by(lambda observations, decisions: np.zeros(len(decisions))),
        "buy and hold": lambda trial: buy_and_hold(trial.tape, trial.market.terms),
        "random": _random_at_equal_turnover,
        "imbalance": lambda trial: trial.played_by(imbalance_rule(trial.tape, trial.market.terms.max_units)),
        "gates off": _gates_off,
    }
    return {name: rule for name, rule in rules.items() if has_sizes or name != "imbalance"}


def imbalance_rule(tape: Tape, units: int, threshold: float = IMBALANCE_THRESHOLD) -> Trader:
    """Goes all the way to the heavier side of the best quotes once it is heavy enough, and otherwise holds."""
    column = len(ACCOUNT_FEATURES) + tape.feature_names.index("imbalance_1")

    def trade(observations: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        imbalance = observations[:, column]
        return np.where(
            np.abs(imbalance) > threshold, units * np.sign(imbalance), observations[:, POSITION_INPUT].round()
        )

    return trade


def with_fee(ledger: Ledger, basis_points: float) -> Ledger:
    """The same fills at another fee on value."""
    return replace(ledger, terms=replace(ledger.terms, fee_bps=basis_points))


def _random_at_equal_turnover(trial: Trial) -> Ledger:
    """Plays the agent's own positions, with each episode's reversed in time and given a random sign."""
    units = trial.ledger.positions / trial.market.terms.lot_size
    rng = np.random.default_rng(0)
    for first, last in zip(*trial.tape.stretches(), strict=True):
        for start in range(first, last + 1, trial.market.timing.episode_steps):
            held = units[start : min(start + trial.market.timing.episode_steps - 1, last)]  # the last step is flat
            held[:] = held[::-1] * rng.choice([-1, 1])
    return trial.played_by(lambda observations, decisions: units[decisions])


def _gates_off(trial: Trial) -> Ledger:
    policy = trial.policy
    isv = policy._snapshot.isv.copy()
    isv[at.update_step], isv[at.gate_warmup] = 0, 1
    return trial.played_by(
        agent(Policy(policy._spaces, policy._network, replace(policy._snapshot, isv=isv), policy._head))
    )
