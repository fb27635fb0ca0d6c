from dataclasses import replace

import numpy as np
import pytest

from distrib import DistribError
from distrib.market.features import FeatureSet
from distrib.market.own_columns import column_warnings
from distrib.market.readers import ReadOptions, read_books
from distrib.market.settings import MarketSettings
from distrib.market.splits import market_for
from distrib.market.synth import synthetic_books
from tests.market.samples import SAMPLES, needs_samples


def warned_of(books, levels, columns):
    books = replace(books, features=np.column_stack(list(columns.values())).astype(float))
    return column_warnings(books, FeatureSet(levels, tuple(columns)))


def later(values, rows):
    return values[np.minimum(np.arange(len(values)) + rows, len(values) - 1)]


def check_that_just_the_leaks_are_named(books, levels):
    mids, rng = books.mids(), np.random.default_rng(0)
    step = later(mids, 1) - mids
    leaks = {
        "next move": step,
        "its negative": -step,
        "goes up": step > 0,
        "next mid": later(mids, 1),
        "blurred": step + 0.3 * np.median(np.abs(step[step != 0])) * rng.normal(size=len(mids)) * (step != 0),
        "return to come": later(mids, 30) / mids - 1,
        "later mid": later(mids, 10),
    }
    honest = {
        "imbalance": books.bid_sizes[:, 0] / (books.bid_sizes[:, 0] + books.ask_sizes[:, 0]),
        "last move": np.diff(mids, prepend=mids[0]),
        "mid": mids,
        "earlier mid": np.append(np.full(7, mids[0]), mids[:-7]),
        "row": np.arange(len(mids)),
        "noise": rng.normal(size=len(mids)),
    }
    warnings = warned_of(books, levels, leaks | honest)
    assert [warning.split("'")[1] for warning in warnings] == list(leaks)
    assert all("likely look-ahead" in warning for warning in warnings)


@pytest.mark.parametrize("levels", [0, 5], ids=["a strong signal of one's own", "one that the book shows"])
def test_look_aheads_are_named_and_honest_signals_are_not(levels):
    check_that_just_the_leaks_are_named(synthetic_books(5000, 1, 0), levels)


@needs_samples
@pytest.mark.parametrize("name", ["ethusd-perp-20240808.depth10.csv.gz", "esh4-20231225.mbp-10.csv.gz"])
def test_the_same_holds_on_real_books(name):
    books = read_books([SAMPLES / name], ReadOptions()).books
    check_that_just_the_leaks_are_named(books.rows(np.flatnonzero(books.tradable())[:20_000]), 10)


def test_a_column_that_never_varies_is_named():
    (warning,) = warned_of(synthetic_books(500, 1, 0), 5, {"still": np.full(500, 3)})
    assert "'still' hardly varies" in warning


def test_a_column_that_float32_cannot_hold_is_refused():
    books = replace(synthetic_books(500, 1, 0), features=np.full((500, 1), 1e200))
    with pytest.raises(DistribError, match="'huge' has values beyond"):
        market_for(books, MarketSettings(), ["huge"])
