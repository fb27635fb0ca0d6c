"""Calendar dates in their common spellings."""

import re
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.market.readers.table import Batch, distinct

DAY = 86_400 * 10**9  # nanoseconds
SPREADSHEET_1970 = 25_569  # spreadsheets count days from the end of 1899
NO_DAY = -1

_CLEAR = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


def day_number(text: str, order: str = "ymd") -> int:
    """Parses a date as days since 1970, or gives NO_DAY."""
    # A data frame or a spreadsheet has taken 20240122 for a number, and written 20240122.0 or 20,240,122.
    if re.fullmatch(r"\d{8}[.,]0+|\d\d(\D\d{3}){2}", text):
        text = re.sub(r"\D", "", text)[:8]
    if re.fullmatch(r"[2-7]\d{4}", text):
        return max(int(text) - SPREADSHEET_1970, NO_DAY)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", re.sub(r"[ T]00:00(:00[.0]*)?Z?$", "", text))
    words = " ".join(re.findall(r"\d+|[^\W\d_]+", text))
    for form in (*_CLEAR, *_BY_ORDER[order]):
        with suppress(ValueError):
            if 1970 <= (day := datetime.strptime(words, form).date()).year < 2200:
                return (day - date(1970, 1, 1)).days
    return NO_DAY


def day_in_name(path: Path) -> int:
    found = re.search(r"(?<!\d)(?:19|20)\d\d([-_.]?)\d\d\1\d\d(?!\d)", path.name)
    return day_number(found[0]) if found else NO_DAY


class Calendar:
    """Holds the orders of day, month and year that a file's dates still allow."""

    def __init__(self, order: str | None) -> None:
        self.orders = [order] if order else list(_BY_ORDER)

    def days(self, batch: Batch, column: int, text: pa.Array) -> NDArray[np.int64]:
        dates, rows = distinct(text)
        readings = {order: np.array([day_number(day, order) for day in dates], np.int64)[rows] for order in self.orders}
        # Valid readings are counted by rows, not dates, and with a margin, so that a mistyped date does not settle the
        # order.
        valid = {order: int((days != NO_DAY).sum()) for order, days in readings.items()}
        self.orders = [order for order in self.orders if valid[order] >= 0.99 * max(valid.values())]
        days = readings[self.orders[0]]
        for order in self.orders[1:]:
            if (differ := readings[order] != days).any():
                row = int(differ.argmax())
                if self.orders[0] == "dmy" and re.fullmatch(r"\d+\.\d+\.\d{4}", dates[rows[row]]):
                    self.orders = ["dmy"]  # nobody who writes dots puts the month first
                    break
                raise DistribError(
                    f"{batch.describe(row, column)} could be more than one date. "
                    f"Pass --date-order {' or '.join(self.orders)}."
                )
        return days
