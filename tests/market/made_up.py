"""Books and markets for the tests."""

from dataclasses import replace

import numpy as np

from distrib.market.books import Books
from distrib.market.environment import market_environment
from distrib.market.features import FeatureSet
from distrib.market.settings import MarketSettings, Terms, Timing
from distrib.market.splits import folds, market_for
from distrib.market.synth import synthetic_books
from distrib.market.tape import make_tape

SECOND = 10**9
TIMING = Timing(every=1, interval=0, latency=10**7, gap=300 * SECOND, horizon=4, episode_steps=64)


def books_of(bids, times=None, spread=2, sizes=(100,), step=1):
    """A book for each best bid, a second apart unless told otherwise, with levels `step` apart."""
    bids, outwards = np.array(bids, float)[:, None], step * np.arange(len(sizes))
    times = np.arange(len(bids)) * SECOND if times is None else (np.array(times) * SECOND).round().astype(np.int64)
    sizes = np.tile(np.array(sizes, float), (len(bids), 1))
    return Books(times, bids - outwards, bids + spread + outwards, sizes, sizes.copy(), np.zeros(len(bids), bool))


def tape_of(books, terms=None, **timing):
    return make_tape(books, replace(TIMING, **timing), terms or Terms(), FeatureSet(books.levels * books.has_sizes))


def scripted(*targets):
    """Asks for these positions at the first decisions, and then keeps the last."""
    return lambda observations, decisions: np.array(targets)[np.minimum(decisions, len(targets) - 1)]


def market_of(books, **given):
    """The settings, the market, the environment and the test tape that `market train` would make."""
    settings = MarketSettings(**given)
    market, (fold,) = market_for(books, settings), folds(len(books), 1)
    training, validation, test = (
        market.tape(books.rows(span), "books", span is not fold.training) for span in vars(fold).values()
    )
    training = market.for_learning(training)
    environment = market_environment("test", training, validation, market.terms, market.timing.episode_steps)
    return (
        settings.for_training(market.timing.horizon).model_dump(exclude_none=True, exclude_defaults=True),
        market,
        environment,
        test,
    )


def rough_books(rows, seed):
    """With thin levels, gaps, repeated times, and books that cannot be traded on."""
    books, rng = synthetic_books(rows, 0.5, seed), np.random.default_rng(seed)
    pauses = rng.choice([0, 0.003, 0.1, 1000], rows, p=[0.2, 0.3, 0.497, 0.003])
    books.ask_prices[rng.random(rows) < 0.03] -= 0.02
    shallow = rng.random(rows) < 0.2
    books.bid_prices[shallow, 2:], books.bid_sizes[shallow, 2:] = np.nan, 0
    times = (pauses.cumsum() * SECOND).astype(np.int64)
    return replace(
        books,
        times=times,
        bid_sizes=books.bid_sizes / 97,
        ask_sizes=books.ask_sizes / 97,
        halted=rng.random(rows) < 0.02,
    )
