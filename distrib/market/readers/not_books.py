"""Market data that is not order books: saying what it is, where no flag could make it readable."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from distrib.errors import DistribError
from distrib.market.readers.spellings import squashed
from distrib.market.readers.table import Table

_TEXTS = {
    r'(\[\s*|[^\n,;{]{0,40})\{\s*"|\[\s*[\[\d]\S*,': "JSON or JSON Lines",
    r"(?i)<(\?xml|!doctype|html)": "XML or a web page",
}
_BARS = "bars (open, high, low and close)"
_PART_OF_A_BAR = "(?:bid|ask|mid)?(open|high|low|close|[ohlc])(?:bid|ask|price|px)?"
ONE_SIDE = "one side of the quote in each row"


def refusal(path: Path, content: str, advice: str = "") -> DistribError:
    return DistribError(
        f"{path} holds {content}. distrib reads CSV, Parquet or DBN with a time, a bid and an ask in each row, "
        f"or with level changes: a time, a side, a price, a size and a snapshot flag. {advice}".strip()
    )


def check_text(path: Path, start: str) -> None:
    for form, content in _TEXTS.items():
        if re.match(form, start.lstrip()):
            raise refusal(path, content, "Convert it to one of those tables.")


def check_columns(table: Table, roles: Collection[str]) -> None:
    """Refuses a table with no bid or ask column, if its other columns and their roles show what it is."""
    keys = {squashed(name) for name in table.names}
    if "orderid" in keys and "price" in roles:
        raise refusal(table.path, "single orders")
    if {part[1][0] for key in keys if (part := re.fullmatch(_PART_OF_A_BAR, key))} == set("ohlc"):
        raise refusal(table.path, _BARS)
    if "price" not in roles or "snapshot" in roles:
        return
    names_a_side = any(re.fullmatch("(?i)(best.?)?(bid|ask|offer)", cell) for row in table.sample for cell in row)
    if "side" not in roles and not names_a_side:
        raise refusal(table.path, "trades, or one price in each row")
    if "side" not in roles or "size" not in roles:
        raise refusal(table.path, ONE_SIDE, "Put the latest bid and the latest ask in every row.")
    raise refusal(
        table.path,
        f"trades, or {ONE_SIDE}",
        "If its rows are level changes, name the flag with --column snapshot=NAME, or start from an empty book "
        "with --column snapshot=",
    )


def check_unnamed(table: Table) -> None:
    """Refuses a table with no header if four columns in a row look like a bar's prices."""
    for first in range(1, len(table.names) - 3):
        try:
            bars = np.array([row[first : first + 4] for row in table.sample], float).reshape(-1, 4)
        except ValueError:
            continue
        high, low = bars[:, 1], bars[:, 2]
        bounded = (high == bars.max(axis=1)) & (low == bars.min(axis=1)) & (2 * low > high)
        if bounded.all() and (low < high).any():
            raise refusal(table.path, f"what look like {_BARS}")
