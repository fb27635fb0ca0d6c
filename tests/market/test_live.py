"""Observations built from a stream of books, against the simulator's."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from distrib import DistribError
from distrib.market.features import FeatureSet
from distrib.market.live import Observer
from distrib.market.play import play
from distrib.market.readers.numbers import carry_forward
from distrib.market.settings import Terms
from distrib.market.splits import Market
from tests.market.made_up import SECOND, TIMING, rough_books

NOW = 1_700_000_000 * SECOND
TERMS = Terms(lot_size=0.7, multiplier=5, fee_bps=0.3, fee_per_lot=0.01)
BIDS, ASKS = [(99, 1), (98, 2)], [(101, 3), (102, 4)]


def observer(levels=2, columns=(), **timing):
    return Observer(Market(replace(TIMING, **timing), Terms(), FeatureSet(levels, columns), 0))


@pytest.mark.parametrize(
    ("timing", "features"),
    [
        ({}, FeatureSet(5, ("mine",))),
        ({"every": 3}, FeatureSet(2, is_extended=False)),
        ({"interval": SECOND // 7, "latency": 0}, FeatureSet(0)),
    ],
)
def test_it_decides_when_the_simulator_does_and_sees_the_same(timing, features):
    books, rng = rough_books(1200, 1), np.random.default_rng(0)
    blanks = np.where(rng.random((1200, 1)) < 0.6, np.nan, rng.normal(size=(1200, 1)))[:, : len(features.columns)]
    blanks[:5] = np.nan
    # Times that never repeat let a fill be matched to its book.
    books = replace(books, times=NOW + books.times + np.arange(1200), features=carry_forward(blanks.copy()))
    market = Market(replace(TIMING, **{"episode_steps": 100, **timing}), TERMS, features, 0)
    tape, expected = market.tape(books, "books", held_out=False), {}

    def trader(observations, decisions):
        expected.update(zip(tape.times[decisions].tolist(), observations, strict=True))
        return rng.integers(-5, 6, len(decisions))

    fills = play(tape, TERMS, 100, trader).fills
    assert len(tape.stretches()[0]) > 1
    live, seen, closing = Observer(market), {}, []
    for row, time in enumerate(books.times[: np.searchsorted(books.times, tape.times[-1]) + 1].tolist()):
        for fill in np.flatnonzero(tape.book_times[fills.books] == time):
            live.fill(fills.quantities[fill], fills.values[fill] / fills.quantities[fill])
        bids = np.column_stack([books.bid_prices[row], books.bid_sizes[row]])
        asks = np.column_stack([books.ask_prices[row], books.ask_sizes[row]])
        columns = dict(zip(features.columns, blanks[row], strict=True))
        if (observation := live.observe(time, bids, asks, columns, halted=books.halted[row])) is not None:
            seen[time] = observation
            closing.append(live.must_close)
    assert list(seen) == sorted(expected)
    wanted = np.array([expected[time] for time in seen])
    np.testing.assert_allclose(list(seen.values()), wanted, rtol=1e-6, atol=1e-6)
    assert closing == np.isclose(wanted[:, 9], 0.01).tolist()
    assert any(closing)


def test_a_position_that_was_not_closed_goes_into_the_next_episode():
    live = observer(episode_steps=2)
    live.observe(NOW, BIDS, ASKS)
    live.fill(2, 101)
    assert live.observe(NOW + SECOND, BIDS, ASKS)[:3].tolist() == [2, -1, -2]
    assert live.observe(NOW + 2 * SECOND, BIDS, ASKS)[:3].tolist() == [2, 0, 0]
    assert live.observe(NOW + 3 * SECOND, [(100, 1)], [(102, 1)])[:3].tolist() == [2, 1, 2]


def test_times_may_be_datetimes_and_a_run_with_no_sizes_takes_bare_prices():
    live, start = observer(levels=0), datetime(2024, 1, 1, 12, tzinfo=UTC)
    live.observe(start.replace(tzinfo=None), 99, 101)
    later = (start + timedelta(seconds=1)).astimezone(timezone(timedelta(hours=-5)))
    for time in (later, np.datetime64("2024-01-01T12:00:02")):
        assert live.observe(time, 99, 101)[10:12] == pytest.approx([2, np.log(1001)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": 1_700_000_000_000}, "nanoseconds since 1970"),
        ({"time": 1.7e18}, "nanoseconds since 1970"),
        ({"time": NOW - SECOND}, "1 s older"),
        ({"bids": 99}, r"bids as \(price, size\) pairs"),
        ({"asks": [101, 102]}, r"asks as \(price, size\) pairs"),
        ({"bids": BIDS[::-1]}, "from the best price outwards"),
        ({"asks": [(101, -3)]}, "negative size"),
        ({"features": None}, r"columns, \['mine'\]"),
        ({"features": {"mine": "high"}}, "finite number or None"),
    ],
)
def test_a_mistaken_book_is_refused(changes, message):
    live, book = observer(columns=("mine",)), {"time": NOW, "bids": BIDS, "asks": ASKS, "features": {"mine": 1}}
    live.observe(**book)
    with pytest.raises(DistribError, match=message):
        live.observe(**book | changes)


def test_a_fill_that_is_no_number_is_refused():
    with pytest.raises(DistribError, match="finite quantity and price"):
        observer().fill(1, None)


def test_a_feed_with_fewer_levels_than_the_training_gets_a_warning():
    live = observer(levels=5)
    with pytest.warns(UserWarning, match="trained on 5 levels, and no book has had more than 2"):
        [live.observe(NOW + second * SECOND, BIDS, ASKS) for second in range(70)]
