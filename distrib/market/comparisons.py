"""What an agent's profit is compared with: simple traders, and other fees and latencies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distrib.isv import at
from distrib.market.accounts import ACCOUNT_FEATURES
from distrib.market.books import Books
from distrib.market.features import Numbers
from distrib.market.linear import LinearModel
from distrib.market.play import Ledger, Trader, agent, buy_and_hold, play, profits_of
from distrib.market.random_traders import draws_for, random_targets
from distrib.market.splits import Market
from distrib.market.tape import Tape
from distrib.model.gates import POSITION_INPUT
from distrib.model.policy import Policy

FEES_BPS = (0, 0.1, 0.25, 0.5, 1, 2, 5)
LATENCIES_MS = (0, 1, 10, 50, 100, 500, 1000)
IMBALANCE_THRESHOLD = 0.6
GATES_OFF = "gates off"


@dataclass(frozen=True)
class Trial:
    """One policy, and the books that it is tested on."""

    policy: Policy
    books: Books
    market: Market
    source: str
    linear: LinearModel | None  # None if the books that it would be fitted on are gone

    @cached_property
    def tape(self) -> Tape:
        return self.market.tape(self.books, self.source, held_out=True)

    @cached_property
    def ledger(self) -> Ledger:
        return self.scripted(self._orders)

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

    def scripted(self, targets: Numbers) -> Ledger:
        return self.played_by(lambda _, decisions: targets[decisions])

    def at_latency(self, milliseconds: float) -> Ledger:
        """Replays the agent's orders, sent at the same times, with another latency.

        Only their fills are comparable, not the equity between them.
        """
        tape = self.market.tape(self.books, self.source, held_out=True, delay=round(milliseconds * 1e6))
        return play(
            tape, self.market.terms, self.market.timing.episode_steps, lambda _, decisions: self._orders[decisions]
        )


def baselines(trials: Sequence[Trial], random: list[Ledger]) -> dict[str, list[Ledger]]:
    """The ledgers of each baseline that these books allow, one for each trial."""
    market = trials[0].market
    ledgers = {
        "flat": [trial.scripted(np.zeros(len(trial.tape))) for trial in trials],
        "buy and hold": [buy_and_hold(trial.tape, market.terms) for trial in trials],
        "random": random,
    }
    if market.features.levels:
        ledgers["imbalance"] = [trial.played_by(imbalance_rule(trial.tape, market.terms.max_units)) for trial in trials]
    if linear := [trial.scripted(trial.linear.targets(trial.tape, market.terms)) for trial in trials if trial.linear]:
        ledgers["linear"] = linear
    return ledgers | {GATES_OFF: [_gates_off(trial) for trial in trials]}


def random_traders(trials: Sequence[Trial]) -> tuple[Numbers, list[Ledger]]:
    """The profits of many random traders over all the trials, and the ledgers of the middle one."""
    terms, steps = trials[0].market.terms, trials[0].market.timing.episode_steps
    draws, rng = draws_for(sum(len(trial.tape) for trial in trials)), np.random.default_rng(0)
    scripts = [(trial, random_targets(trial.ledger, steps, draws, rng)) for trial in trials]
    profits = np.sum([profits_of(trial.tape, terms, steps, targets) for trial, targets in scripts], axis=0)
    middle = np.argsort(profits)[draws // 2]
    return profits, [trial.scripted(targets[middle]) for trial, targets in scripts]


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


def _gates_off(trial: Trial) -> Ledger:
    policy = trial.policy
    isv = policy._snapshot.isv.copy()
    isv[at.update_step], isv[at.gate_warmup] = 0, 1
    return trial.played_by(
        agent(Policy(policy._spaces, policy._network, replace(policy._snapshot, isv=isv), policy._head))
    )
