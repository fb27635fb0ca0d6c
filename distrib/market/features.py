"""What the agent sees of the book at each decision. Every feature uses that row and earlier ones alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrib.market.books import Books

Rows = NDArray[np.intp]
Numbers = NDArray[np.float64]

MOST_LEVELS = 10  # the most levels that get an imbalance feature of their own
SPANS = (1, 4, 16, 64)  # decisions
COLUMN_PREFIX = "column:"  # begins the name of a feature that is a column of the user's file

_SIDELESS = ("spread", "pause", "volatility_", "top_depth", "depth")
_NO_FLOW = 1e-6  # a flow below this share of the best sizes is only the rounding of the running sum


@dataclass(frozen=True)
class FeatureSet:
    """Which features a run's observations hold."""

    levels: int  # the number of book levels that they use; 0 leaves out all that need sizes
    columns: tuple[str, ...] = ()  # the names of `Books.features`
    is_extended: bool = True  # False for a run whose network was made without `_extensions`


def book_features(books: Books, flow: Numbers, firsts: Rows, chosen: FeatureSet) -> dict[str, Numbers]:
    """The features by name, unscaled, with one value for each decision.

    `books` has a row for each decision, and `flow` is `order_flow` there. `firsts` gives each decision the earliest
    one that it may look back to, which is the first after a gap.
    """
    bid, ask, mid = books.bid_prices[:, 0], books.ask_prices[:, 0], books.mids()
    earlier = {span: np.maximum(np.arange(len(books)) - span, firsts) for span in SPANS}
    squares = np.cumsum((mid - mid[earlier[1]]) ** 2)

    features = {"spread": ask - bid, "pause": np.log1p((books.times - books.times[earlier[1]]) / 1e6)}
    features |= {f"return_{span}": mid - mid[earlier[span]] for span in SPANS}
    features |= {f"volatility_{span}": np.sqrt(squares - squares[earlier[span]]) for span in SPANS[1:]}
    if chosen.levels:
        books = books.best_levels(chosen.levels)
        features |= _from_sizes(books, flow, earlier)
        if chosen.is_extended:
            features |= _extensions(books, flow, earlier)
    return features | {COLUMN_PREFIX + name: books.features[:, place] for place, name in enumerate(chosen.columns)}


def order_flow(books: Books, rows: Rows) -> Numbers:
    """The running sum of what was added to the best bid and taken from the best ask, less the reverse.

    It is zero throughout for books with no sizes.
    """
    flow = np.zeros(len(rows))
    if not books.has_sizes:
        return flow
    for side, prices, sizes in ((1, books.bid_prices, books.bid_sizes), (-1, books.ask_prices, books.ask_sizes)):
        inward = side * np.diff(prices[rows, 0])
        size = sizes[rows, 0]
        flow[1:] += side * ((inward >= 0) * size[1:] - (inward <= 0) * size[:-1])
    return np.cumsum(flow)


def takes_a_side(name: str) -> bool:
    """Whether a feature changes sign when bids and asks swap places and every move is reversed."""
    return not name.startswith(_SIDELESS)


def is_constant(features: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Marks the columns that vary by no more than float32's rounding, such as a spread that is always one tick."""
    return features.std(axis=0, dtype=np.float64) <= 1e-5 * np.abs(features.mean(axis=0, dtype=np.float64))


def _from_sizes(books: Books, flow: Numbers, earlier: dict[int, Rows]) -> dict[str, Numbers]:
    bid_sizes, ask_sizes = books.bid_sizes, books.ask_sizes
    imbalances = _ratio(bid_sizes - ask_sizes, bid_sizes + ask_sizes)
    bid_depth, ask_depth = bid_sizes.sum(axis=1), ask_sizes.sum(axis=1)
    top = bid_sizes[:, 0] + ask_sizes[:, 0]
    return {
        **{f"imbalance_{level + 1}": imbalances[:, level] for level in range(books.levels)},
        "imbalance": _ratio(bid_depth - ask_depth, bid_depth + ask_depth),
        "microprice": imbalances[:, 0] * (books.ask_prices[:, 0] - books.bid_prices[:, 0]) / 2,  # less the mid
        "top_depth": np.log(top + 1e-9),
        "depth": np.log(bid_depth + ask_depth + 1e-9),
        **{f"order_flow_{span}": np.arcsinh(_ratio(flow - flow[earlier[span]], top)) for span in SPANS},
    }


def _extensions(books: Books, flow: Numbers, earlier: dict[int, Rows]) -> dict[str, Numbers]:
    """Features in which a few very large orders do not drown the many small ones."""
    bid_size, ask_size = books.bid_sizes[:, 0], books.ask_sizes[:, 0]
    steps = flow - flow[earlier[1]]
    votes = np.cumsum(np.sign(steps) * (np.abs(steps) > _NO_FLOW * (bid_size + ask_size)))
    mid = books.mids()
    above, below = np.nanmax(books.ask_prices, axis=1) - mid, mid - np.nanmin(books.bid_prices, axis=1)
    return {
        **{f"flow_votes_{span}": votes - votes[earlier[span]] for span in SPANS[:-1]},
        "size_ratio": np.log(bid_size + 1e-9) - np.log(ask_size + 1e-9),
        "reach": _ratio(above - below, above + below).round(6),  # so that evenly spaced levels give just 0
    }


def _ratio(above: Numbers, below: Numbers) -> Numbers:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
