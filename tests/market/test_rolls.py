from dataclasses import replace

import numpy as np
import pytest

from distrib.market.features import FeatureSet
from distrib.market.play import play
from distrib.market.settings import Terms
from distrib.market.tape import make_tape
from tests.market.made_up import SECOND, TIMING, books_of, scripted


def rolling(silence=0):
    """Two contracts whose prices never move, 62 points apart."""
    is_next = np.arange(20) >= 10
    books = books_of(100 + 62 * is_next, np.arange(20) + silence * is_next)
    return replace(books, contracts=is_next.astype(np.uint32))


@pytest.mark.parametrize("silence", [0, 1000])
@pytest.mark.parametrize("delay", [None, 4 * SECOND])
@pytest.mark.parametrize("timing", [{}, {"every": 3}, {"latency": 2 * SECOND}])
def test_a_roll_is_never_a_profit_a_feature_or_a_label(silence, delay, timing):
    tape = make_tape(rolling(silence), replace(TIMING, **timing), Terms(), FeatureSet(1), delay=delay)
    ledger = play(tape, Terms(), 64, scripted(1))
    assert ledger.cash_flows.sum() == ledger.profits.sum() == -4  # the spread, once for each contract
    assert not tape.features[:, tape.feature_names.index("return_1")].any()
    assert len(set(tape.labels) - {0}) <= 1


def test_only_where_a_contract_rolls_is_in_the_fingerprint():
    books = rolling()
    assert books.fingerprint() == replace(books, contracts=books.contracts + 5).fingerprint()
    assert books.fingerprint() != replace(books, contracts=books.contracts * 0).fingerprint()
