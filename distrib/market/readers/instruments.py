"""One instrument's rows, from a file that may hold many."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrib.errors import DistribError
from distrib.market.readers.table import Batch, distinct


class SymbolAbsent(DistribError):
    """A file has no rows for the wanted symbol. If other files do, it is passed over instead of being an error."""

    @classmethod
    def of(cls, path: Path, wanted: str | None, present: Iterable[str]) -> "SymbolAbsent":
        return cls(f"{path} has no rows for --symbol {wanted}, only for {listed(present)}.")


def from_name(path: Path, pattern: re.Pattern[str], wanted: str | None) -> str | None:
    """The symbol that a vendor puts in its files' names. Checked first, it saves reading the wrong files."""
    if not (found := pattern.fullmatch(path.name)):
        return None
    if wanted and wanted.strip().upper() != found[1].upper():
        raise SymbolAbsent.of(path, wanted, [found[1]])
    return found[1].upper()


def listed(symbols: Iterable[str]) -> str:
    names = sorted(repr(name[:30])[1:-1] for name in symbols)
    return ", ".join(names[:8]) + " and more" * (len(names) > 8)


class Selector:
    """Keeps the rows of one instrument. Two venues' books of one symbol are two instruments, written SYMBOL@VENUE."""

    def __init__(self, columns: Mapping[str, int], wanted: str | None) -> None:
        self.columns = [columns.get(role) for role in ("symbol", "instrument_id", "venue")]
        self.wanted = wanted.strip().upper() if wanted else None
        self.seen: set[str] = set()
        self.chosen: set[tuple[str, str]] = set()

    @property
    def symbol(self) -> str | None:
        return next((symbol for symbol, _ in self.chosen if symbol), None)

    def select(self, batch: Batch) -> None:
        if self.columns == [None] * 3:
            return
        blank = pa.repeat("", len(batch))
        parts = [blank if column is None else batch.text(column) for column in self.columns]
        labels, rows = distinct(pc.binary_join_element_wise(*parts, "\x1f"))
        keep = np.zeros(len(labels), bool)
        for index, label in enumerate(labels):
            name, number, venue = label.upper().rsplit("\x1f", 2)
            symbol = name or number
            keep[index] = self.wanted in (None, symbol, number, f"{symbol}@{venue}", f"{number}@{venue}")
            keep[index] |= self.columns[:2] == [None, None] and "@" not in (self.wanted or "")
            if symbol or venue:
                self.seen.add(symbol)
                self.chosen |= {(symbol, venue)} if keep[index] else set()
        if len(self.chosen) > 1:
            symbols = {symbol for symbol, _ in self.chosen}
            names = symbols if len(symbols) > 1 else map("@".join, self.chosen)
            raise DistribError(
                f"{batch.table.path} holds several instruments: {listed(names)}. Choose one with --symbol."
            )
        batch.keep(keep[rows])
