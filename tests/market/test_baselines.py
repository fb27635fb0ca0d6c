"""The traders that an agent is set beside."""

from dataclasses import replace

import numpy as np
import pytest

from distrib.market.comparisons import imbalance_rule
from distrib.market.features import FeatureSet
from distrib.market.linear import fit_linear
from distrib.market.play import buy_and_hold, play, profits_of
from distrib.market.random_traders import random_targets
from distrib.market.settings import Terms
from distrib.market.synth import synthetic_books
from distrib.market.tape import make_tape
from tests.market.made_up import TIMING, books_of, rough_books, tape_of

TERMS = Terms(fee_bps=0.2)


def linear_and_its_profit(books, features, terms=TERMS):
    training, validation, test = (
        make_tape(books.rows(slice(*span)), TIMING, terms, features)
        for span in ((8000,), (8000, 10_000), (10_000, None))
    )
    model = fit_linear(training, validation, terms, 64)
    return model, profits_of(test, terms, 64, model.targets(test, terms)[None])[0], test


def test_the_linear_baseline_finds_a_planted_signal_in_the_book_or_in_a_column():
    books = synthetic_books(14_000, 1, 0)
    _, profit, test = linear_and_its_profit(books, FeatureSet(5))
    rule = play(test, TERMS, 64, imbalance_rule(test, 5, 0.4)).profits.sum()
    assert profit > 0.8 * rule > 0

    signal = 7 + books.bid_sizes[:, :1] / (books.bid_sizes + books.ask_sizes)[:, :1]
    _, blind, _ = linear_and_its_profit(books, FeatureSet(0))
    model, told, _ = linear_and_its_profit(replace(books, features=signal), FeatureSet(0, ("mine",)))
    assert told > 0.8 * rule > blind
    assert model.weights.argmax() == len(model.weights) - 1


def test_the_linear_baseline_stays_flat_if_nothing_pays_on_validation():
    model, profit, _ = linear_and_its_profit(synthetic_books(11_000, 1, 0), FeatureSet(5), Terms(fee_bps=50))
    assert (model.threshold, profit) == (np.inf, 0)


def test_scripts_played_side_by_side_earn_what_each_does_alone():
    tape = tape_of(rough_books(1500, 0), TERMS)
    scripts = np.random.default_rng(0).integers(-5, 6, (3, len(tape)))
    alone = [play(tape, TERMS, 50, lambda _, rows, script=script: script[rows]).profits.sum() for script in scripts]
    assert profits_of(tape, TERMS, 50, scripts) == pytest.approx(alone)


def test_random_traders_have_the_agents_turnover_and_exposure_and_not_its_profit():
    tape = tape_of(synthetic_books(3000, 1, 0))
    ledger = play(tape, TERMS, 256, imbalance_rule(tape, 5, 0.4))
    targets = random_targets(ledger, 256, 50, np.random.default_rng(0))
    assert set(np.abs(np.diff(targets, prepend=0)).sum(axis=1)) == {np.abs(ledger.fills.quantities).sum()}
    assert set(np.abs(targets).sum(axis=1)) == {np.abs(ledger.positions).sum()}
    assert len(np.unique(targets, axis=0)) == 50
    assert profits_of(tape, TERMS, 256, targets).max() < ledger.profits.sum()


def test_buy_and_hold_goes_on_buying_until_it_has_its_position():
    ledger = buy_and_hold(tape_of(books_of([99] * 60, sizes=(14,))), Terms(lot_size=100))
    assert ledger.fills.quantities.tolist() == [14] * 35 + [10, -500]
