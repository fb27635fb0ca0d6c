from dataclasses import replace

import numpy as np
import pytest

from distrib.market.accounts import ACCOUNT_FEATURES
from distrib.market.comparisons import imbalance_rule, with_fee
from distrib.market.play import play
from distrib.market.settings import Terms
from distrib.market.simulator import Fills
from distrib.market.synth import synthetic_books
from distrib.market.verdict import judge
from tests.market.made_up import books_of, scripted, tape_of
from tests.marks import soak

WALKS, STEPS = 1000, 1024


def column(observations, name, tape):
    return observations[:, (*ACCOUNT_FEATURES, *tape.feature_names).index(name)]


def long_most_of_the_time(observations, decisions, tape):
    return 5.0 * (decisions % 20 > 1)


def momentum(observations, decisions, tape):
    return 5 * np.sign(column(observations, "return_4", tape))


def reversion(observations, decisions, tape):
    return -5 * np.sign(column(observations, "return_16", tape))


def takes_small_profits_and_doubles_on_losses(observations, decisions, tape):
    position, profit = observations[:, 0], column(observations, "unrealised_profit", tape)
    return np.where(position == 0, 1, np.where(profit > 0, 0, np.minimum(2 * position, 5)))


def one_walk(ledger, number, fills):
    """The ledger of one of the walks that were played end to end."""
    span = slice(number * STEPS, (number + 1) * STEPS)
    own = slice(*np.searchsorted(ledger.fills.decisions, [span.start, span.stop]))
    tape = replace(
        ledger.tape,
        times=ledger.tape.times[span],
        mids=ledger.tape.mids[span],
        next_mids=ledger.tape.next_mids[span],
    )
    return replace(ledger, tape=tape, fills=Fills(fills[0][own] - span.start, *(values[own] for values in fills[1:])))


@pytest.fixture(scope="module", params=[soak(0), 0.15], ids=["no drift", "drift"])
def walks(request):
    moves = np.random.default_rng(0).standard_t(4, WALKS * STEPS + 1) + request.param
    return tape_of(books_of(1e4 + moves.cumsum(), spread=1e-9, sizes=(np.inf,)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "trader", [long_most_of_the_time, soak(momentum), soak(reversion), takes_small_profits_and_doubles_on_losses]
)
def test_scripted_traders_get_edge_on_at_most_2_percent_of_cost_free_random_walks(walks, trader):
    ledger = play(walks, Terms(), 256, lambda observations, decisions: trader(observations, decisions, walks))
    fills = list(vars(ledger.fills).values())
    verdicts = [judge([one_walk(ledger, number, fills)], 16).verdict for number in range(WALKS)]
    assert verdicts.count("edge") <= 0.02 * WALKS
    assert verdicts.count("no edge") >= 0.9 * WALKS


def test_each_verdict():
    tape = tape_of(synthetic_books(8000, edge=1, seed=0))
    ledger = play(tape, Terms(), 256, imbalance_rule(tape, 5, 0.3))
    assert judge([ledger], 16).verdict == "edge"
    assert judge([with_fee(ledger, 5)], 16).verdict == "no edge"
    assert judge([replace(ledger, terms=Terms(fees_given=False))], 16).verdict == "fees not given"
    assert judge([play(tape, Terms(), 256, scripted(0))], 16).verdict == "never traded"
    assert judge([ledger], horizon=500).verdict == "too little data"  # 15 blocks
    short = tape_of(synthetic_books(700, edge=1, seed=0))
    few = play(short, Terms(), 256, imbalance_rule(short, 5, 0.3))
    assert (few.fills.closed_trade.sum() < 30, judge([few], 16).verdict) == (True, "too little data")
