"""What was read from one file, for a user to check against what they know of it."""

from pathlib import Path
from typing import Any

import numpy as np

from distrib.market.readers import ReadOptions, read_file
from distrib.market.readers.book_file import time_text


def facts(path: Path, options: ReadOptions) -> dict[str, Any]:
    """Summarises a file's rows as they are stored: time that runs backwards is counted here, and not refused."""
    file = read_file(path, options)
    books = file.books
    bids, asks = books.bid_prices[:, 0], books.ask_prices[:, 0]
    steps = np.diff(books.times)
    counted = {
        "crossed_or_locked_rows": bids >= asks,
        "locked_rows": bids == asks,
        "rows_missing_a_side": np.isnan(bids) | np.isnan(asks),
        "rows_with_empty_levels": np.isnan(books.bid_prices[:, -1]) | np.isnan(books.ask_prices[:, -1]),
        "halted_rows": books.halted,
        "time_steps_back": steps < 0,
        "time_repeats": steps == 0,
    }
    ends = {"first_bid": bids[0], "first_ask": asks[0], "last_bid": bids[-1], "last_ask": asks[-1]}
    return {
        "format": file.format,
        "symbol": file.symbol,
        "rows": len(books),
        "skipped_rows": file.skipped_rows,
        "levels": books.levels,
        "has_sizes": books.has_sizes,
        "first_time": time_text(books.times[0]),
        "last_time": time_text(books.times[-1]),
        **{name: None if np.isnan(price) else float(price) for name, price in ends.items()},
        **{name: int(rows.sum()) for name, rows in counted.items()},
        **file.details,
        "notes": list(file.notes),
    }
