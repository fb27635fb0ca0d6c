"""Whether a profit is more than luck. A false "edge" is the worst answer, so every doubt counts against it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from distrib.market.features import Numbers
from distrib.market.play import Ledger

Verdict = Literal["edge", "no edge", "never traded", "too little data", "fees not given"]

CONFIDENCE = 0.99  # of each one-sided bound
FEWEST_TRADES, FEWEST_BLOCKS = 30, 20
_MOST_BLOCKS = 400
_RESAMPLES = 4000


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    blocks: int  # in which a position was held
    block_steps: int
    skill: float  # the profit less mean position × price move: what drift alone does not explain
    profit_interval: tuple[float, float] | None
    skill_interval: tuple[float, float] | None


def judge(ledgers: Sequence[Ledger], horizon: int) -> Judgement:
    """Judges the profit over the test spans of all folds, joined end to end."""
    profits = np.concatenate([ledger.profits for ledger in ledgers])
    skills = np.concatenate([ledger.profits - _drift(ledger) for ledger in ledgers])
    exposed = np.concatenate([ledger.positions != 0 for ledger in ledgers])
    trades = sum(int(ledger.fills.closed_trade.sum()) for ledger in ledgers)

    # A block outlasts both the forecast and the mean trade, so that neighbours are nearly independent.
    steps = int(np.ceil(max(horizon, exposed.sum() / max(trades, 1), len(profits) / _MOST_BLOCKS)))
    starts = np.arange(max(1, len(profits) // steps)) * steps
    blocks = int(np.count_nonzero(np.add.reduceat(exposed, starts)))
    enough = trades >= FEWEST_TRADES and blocks >= FEWEST_BLOCKS
    profit, skill = (
        interval(np.add.reduceat(series, starts)) if blocks >= FEWEST_BLOCKS else None for series in (profits, skills)
    )

    verdict: Verdict
    if not ledgers[0].terms.fees_given:
        verdict, reason = (
            "fees not given",
            "Fees often decide the answer. State them with --fee-bps or --fee-per-lot, even if they are 0.",
        )
    elif trades == 0:
        verdict, reason = (
            "never traded",
            "The policy that did best on the validation span takes no position on the test span.",
        )
    elif not enough or profit is None or skill is None:
        verdict = "too little data"
        reason = f"A verdict needs {FEWEST_TRADES} trades and {FEWEST_BLOCKS} blocks, and has {trades} and {blocks}."
    elif profit[0] <= 0:
        verdict, reason = "no edge", f"The {CONFIDENCE:.0%} lower bound on the profit is not above zero."
    elif skill[0] <= 0:
        verdict, reason = (
            "no edge",
            "The profit may be the price's drift times the mean position, which is no skill.",
        )
    else:
        verdict, reason = (
            "edge",
            f"The {CONFIDENCE:.0%} lower bounds on the profit, and on the profit less drift, are above zero.",
        )
    return Judgement(verdict, reason, blocks, steps, float(skills.sum()), profit, skill)


def interval(blocks: Numbers) -> tuple[float, float]:
    """Lower and upper bounds on the sum, each at CONFIDENCE, by a studentised bootstrap over blocks.

    Many small gains and a few large losses are what fool a plain percentile bootstrap. This one corrects for
    that skew, and is never allowed to be narrower than the normal interval.
    """
    drawn = blocks[np.random.default_rng(0).integers(len(blocks), size=(_RESAMPLES, len(blocks)))]
    spread = blocks.std(ddof=1)
    scores = (drawn.mean(axis=1) - blocks.mean()) / np.maximum(drawn.std(axis=1, ddof=1), 0.1 * spread + 1e-300)
    low, high = np.quantile(scores, [1 - CONFIDENCE, CONFIDENCE]) * len(blocks)
    normal = NormalDist().inv_cdf(CONFIDENCE) * len(blocks) ** 0.5
    return float(blocks.sum() - max(high, normal) * spread), float(blocks.sum() - min(low, -normal) * spread)


def _drift(ledger: Ledger) -> Numbers:
    tape = ledger.tape
    return ledger.positions.mean() * (tape.next_mids - tape.mids) * ledger.terms.multiplier
