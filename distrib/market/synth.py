"""Made-up order books with a known answer, for those who have no data, and for testing the verdict."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from distrib.errors import DistribError
from distrib.files import writing
from distrib.market.books import Books
from distrib.market.settings import Signal

LEVELS = 5

_TICKS_IN_ONE = 100
_MOVE_CHANCE = 0.4
_LEAN = 0.8
_PERSISTENCE = 0.97
_STRONG = 0.59  # the hidden number is further than this from zero for half of the time
_START = np.datetime64("2024-01-01", "ns").astype(np.int64)
_SPACING = 100_000_000


def synthetic_books(rows: int, edge: float, seed: int, signal: Signal = "linear") -> Books:
    """Makes books whose mid moves a tick up or down in 40% of rows, and whose spread is one tick.

    A slow hidden number in (-1, 1) shows as the imbalance of the best sizes. It tilts the next move by `edge`: at 0
    the price is a random walk, which no trader can beat. With the signal "linear", the tilt is that number. With
    "strength", the price rises while the imbalance is strong on either side, and falls while it is mild. With
    "product", a second such number shows at the second level, and the price rises when the two agree. No straight line
    fits either of those.
    """
    rng = np.random.default_rng(seed)
    shown = _slow_numbers(rng, rows)
    second = _slow_numbers(np.random.default_rng([seed, 1]), rows)
    tilts = {
        "linear": shown,
        "strength": np.tanh(6 * (np.abs(shown) - _STRONG)),
        "product": np.tanh(4 * shown * second),
    }[signal]
    rises = rng.random(rows) < (1 + edge * _LEAN * tilts) / 2
    moves = (rng.random(rows) < _MOVE_CHANCE) * np.where(rises, 1, -1)
    bids = max(100 * _TICKS_IN_ONE, round(20 * rows**0.5)) + np.cumsum(moves) - moves

    bid_sizes, ask_sizes = rng.integers(20, 200, (2, rows, LEVELS)).astype(np.float64)
    for level, imbalances in enumerate([shown, second] if signal == "product" else [shown]):
        both = rng.integers(100, 300, rows)
        bid_sizes[:, level] = np.round(both * (1 + 0.9 * imbalances) / 2)
        ask_sizes[:, level] = both - bid_sizes[:, level]
    times = _START + np.cumsum(rng.integers(_SPACING // 2_000_000, 3 * _SPACING // 2_000_000, rows)) * 1_000_000
    outwards = np.arange(LEVELS)
    bid_prices, ask_prices = (
        (bids[:, None] - outwards) / _TICKS_IN_ONE,
        (bids[:, None] + 1 + outwards) / _TICKS_IN_ONE,
    )
    return Books(times, bid_prices, ask_prices, bid_sizes, ask_sizes, np.zeros(rows, bool))


def _slow_numbers(rng: np.random.Generator, rows: int) -> np.ndarray:
    memory = _PERSISTENCE ** np.arange(300)
    return np.tanh(np.convolve(rng.standard_normal(rows + len(memory) - 1), memory / np.linalg.norm(memory), "valid"))


def write_books(books: Books, path: Path) -> None:
    """As Parquet or CSV, by the file's name. It never replaces a file."""
    name = path.name.lower()
    if not name.endswith((".parquet", ".csv", ".csv.gz", ".csv.zst")):
        raise DistribError(f"{path} must end in .parquet, .csv, .csv.gz or .csv.zst.")
    columns = {"timestamp": pa.array(books.times, pa.timestamp("ns", "UTC"))}
    for level in range(books.levels):
        for field in ("bid_price", "bid_size", "ask_price", "ask_size"):
            columns[f"{field}_{level + 1}"] = getattr(books, f"{field}s")[:, level]
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        try:
            if name.endswith(".parquet"):
                pyarrow.parquet.write_table(pa.table(columns), path, compression="zstd")
            else:
                with pa.output_stream(path) as stream:
                    pyarrow.csv.write_csv(pa.table(columns), stream)
        except BaseException:
            path.unlink()
            raise
