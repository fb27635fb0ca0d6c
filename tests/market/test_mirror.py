from dataclasses import replace

import numpy as np
import pytest

from distrib.market.mirror import is_one_sided, mirrored, with_mirror_image
from distrib.market.play import play
from distrib.market.settings import MarketSettings, Terms
from distrib.market.splits import market_for
from distrib.market.synth import synthetic_books
from tests.market.made_up import rough_books, tape_of

TERMS = Terms(lot_size=0.7, multiplier=5, fee_bps=0.3, fee_per_lot=0.01)


def test_a_mirrored_tape_is_the_tape_of_the_mirrored_books():
    books = rough_books(2000, 0)
    image = replace(
        books,
        bid_prices=-books.ask_prices,
        ask_prices=-books.bid_prices,
        bid_sizes=books.ask_sizes,
        ask_sizes=books.bid_sizes,
    )
    got, expected = mirrored(tape_of(books, TERMS)), tape_of(image, TERMS)
    for name, values in vars(expected).items():
        if isinstance(values, np.ndarray):
            np.testing.assert_allclose(getattr(got, name), values, atol=1e-6, err_msg=name)


def test_opposite_orders_earn_the_same_in_the_mirror_image():
    tape = tape_of(rough_books(2000, 0), TERMS)
    targets = np.random.default_rng(0).integers(-5, 6, len(tape))
    both = np.append(targets, -targets)
    profits = play(with_mirror_image(tape), TERMS, 50, lambda _, decisions: both[decisions]).profits
    alone = play(tape, TERMS, 50, lambda _, decisions: targets[decisions]).profits
    np.testing.assert_allclose(profits, np.tile(alone, 2), atol=1e-9)


@pytest.mark.parametrize(
    ("signal", "edge", "expected"),
    [("linear", 1, False), ("strength", 1, True), ("product", 1, True), ("product", 0, False)],
)
def test_books_are_not_mirrored_if_that_would_cancel_their_signal(signal, edge, expected):
    books = synthetic_books(10_000, edge, 0, signal)
    assert is_one_sided(tape_of(books)) == expected
    assert market_for(books, MarketSettings()).mirror != expected
    assert market_for(books, MarketSettings(mirror=expected)).mirror == expected
