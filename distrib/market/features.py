"""What the agent sees of the book at each decision. Every feature uses that row and earlier ones alone."""

import numpy as np
from numpy.typing import NDArray

from distrib.market.books import Books

Rows = NDArray[np.intp]
Numbers = NDArray[np.float64]

MOST_LEVELS = 10  # the most levels that get an imbalance feature of their own
SPANS = (1, 4, 16, 64)  # decisions


def book_features(books: Books, tradable: Rows, decisions: Rows, firsts: Rows, levels: int) -> dict[str, Numbers]:
    """The book's features by name, unscaled, with one value for each decision.

    `decisions` index `tradable`, and `firsts` gives each the earliest decision that it may look back to,
    which is the first after a gap. `levels` is 0 to leave out all that needs sizes.
    """
    rows = tradable[decisions]
    bid, ask = books.bid_prices[rows, 0], books.ask_prices[rows, 0]
    mid = (bid + ask) / 2
    now = np.arange(len(rows))
    earlier = {span: np.maximum(now - span, firsts) for span in SPANS}
    squares = np.cumsum((mid - mid[earlier[1]]) ** 2)

    features = {
        "spread": ask - bid,
        "pause": np.log1p((books.times[rows] - books.times[rows[earlier[1]]]) / 1e6),
    }
    features |= {f"return_{span}": mid - mid[earlier[span]] for span in SPANS}
    features |= {f"volatility_{span}": np.sqrt(squares - squares[earlier[span]]) for span in SPANS[1:]}
    if levels:
        bid_sizes, ask_sizes = books.bid_sizes[rows, :levels], books.ask_sizes[rows, :levels]
        imbalances = _ratio(bid_sizes - ask_sizes, bid_sizes + ask_sizes)
        bid_depth, ask_depth = bid_sizes.sum(axis=1), ask_sizes.sum(axis=1)
        top = bid_sizes[:, 0] + ask_sizes[:, 0]
        flow = _order_flow(books, tradable)[decisions]
        features |= {f"imbalance_{level + 1}": imbalances[:, level] for level in range(levels)}
        features |= {
            "imbalance": _ratio(bid_depth - ask_depth, bid_depth + ask_depth),
            "microprice": imbalances[:, 0] * (ask - bid) / 2,  # less the mid
            "top_depth": np.log(top + 1e-9),
            "depth": np.log(bid_depth + ask_depth + 1e-9),
        }
        features |= {f"order_flow_{span}": np.arcsinh(_ratio(flow - flow[earlier[span]], top)) for span in SPANS}
    return features


def _order_flow(books: Books, rows: Rows) -> Numbers:
    """The running sum of what was added to the best bid and taken from the best ask, less the reverse."""
    flow = np.zeros(len(rows))
    for side, prices, sizes in (
        (1, books.bid_prices, books.bid_sizes),
        (-1, books.ask_prices, books.ask_sizes),
    ):
        inward = side * np.diff(prices[rows, 0])
        size = sizes[rows, 0]
        flow[1:] += side * ((inward >= 0) * size[1:] - (inward <= 0) * size[:-1])
    return np.cumsum(flow)


def _ratio(above: Numbers, below: Numbers) -> Numbers:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
