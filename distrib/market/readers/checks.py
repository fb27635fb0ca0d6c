"""Files that can be read to the end, but whose books cannot be what the user means."""

import re

import numpy as np

from distrib.errors import DistribError
from distrib.market.readers import not_books
from distrib.market.readers.book_file import BookFile
from distrib.market.readers.dates import DAY
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.spellings import is_date

_SHORTEST_DAY = DAY * 23 // 24  # when clocks go forward
_MANY_ROWS = 100
_CONTINUOUS = r".+(\.[CNV]\.\d+|\d!)"  # Databento's ES.v.0, or TradingView's ES1!


def refuse_misreads(file: BookFile, options: ReadOptions) -> None:
    path, books = file.paths[-1], file.books
    unused = f" Columns that are not used: {', '.join(file.unused_columns)}." * bool(file.unused_columns)
    if options.symbol and not file.symbol and not options.symbol.strip().startswith("@"):
        raise DistribError(
            f"{path} states no symbol, so --symbol {options.symbol} cannot choose its rows. Name the column with "
            f"--column symbol=NAME, or read every row with --symbol ''.{unused}"
        )
    column = str(file.details.get("time_column", 1))
    steps = abs(np.diff(books.times))
    is_daily = not ((steps > 0) & (steps < _SHORTEST_DAY)).any()
    mostly_repeats = 2 * (steps == 0).sum() >= len(books)
    if is_daily and mostly_repeats and (is_date(column) or len(books) >= _MANY_ROWS):
        raise DistribError(
            f"{path}: column '{column}' gives all the rows of a day one time. Name the column that has the time of "
            f"day with --column time=NAME.{unused}"
        )
    has_bid, has_ask = ~np.isnan(books.bid_prices[:, 0]), ~np.isnan(books.ask_prices[:, 0])
    if min(has_bid.sum(), has_ask.sum()) > 1 and not (has_bid & has_ask).any():
        raise not_books.refusal(path, not_books.ONE_SIDE, "Put the latest bid and the latest ask in every row.")


def doubts(file: BookFile) -> list[str]:
    books = file.books
    has_bid, has_ask = ~np.isnan(books.bid_prices[:, 0]), ~np.isnan(books.ask_prices[:, 0])
    notes = [f"No book has any {side}." for side, has in (("bid", has_bid), ("ask", has_ask)) if not has.any()]
    if not notes and 2 * (has_bid != has_ask).sum() > len(books):
        notes.append("Most rows have only one side, and are not traded on. A blank side is not taken as unchanged.")
    if re.fullmatch(_CONTINUOUS, file.symbol or "") and not books.contracts.any():
        notes.append(
            f"{file.symbol} looks like a continuous future, but nothing names its contracts, so a roll would count as "
            "a move of the price. Name such a column with --column contract=NAME."
        )
    return notes
