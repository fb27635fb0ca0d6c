"""What was read from one file, for a user to check against what they know of it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from distrib.market.readers import BookFile, ReadOptions, jumps, read_file
from distrib.market.readers.book_file import time_text
from distrib.market.readers.series import read_files
from distrib.market.readers.table import NoRows


def survey(paths: Sequence[Path], options: ReadOptions) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The facts of each data file. One with no rows gets a note, unless no file has any."""
    for path, file in read_files(paths, options):
        yield path, {"rows": 0, "notes": [file.note]} if isinstance(file, NoRows) else _facts(file, options)


def facts(path: Path, options: ReadOptions) -> dict[str, Any]:
    return _facts(read_file(path, options), options)


def _facts(file: BookFile, options: ReadOptions) -> dict[str, Any]:
    """Summarises a file's rows as they are stored. Time that runs backwards and a jumping mid are not refused here."""
    books = file.books
    jump = None if options.one_instrument else jumps.there_and_back(books)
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
        "rolls": len(books.rolls()),
        **file.details,
        "unused_columns": list(file.unused_columns),
        "notes": [*file.notes, *([jump.warning(file.unused_columns)] if jump else [])],
    }
