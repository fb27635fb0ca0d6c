"""Tables in which each row is a whole book."""

from collections.abc import Iterable
from typing import Any

import databento_dbn as dbn
import numpy as np

from distrib.market.books import Books
from distrib.market.readers import depth
from distrib.market.readers.book_file import Arrays, assemble, collected
from distrib.market.readers.layout import Layout
from distrib.market.readers.numbers import Numbers, carry_forward
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.spellings import squashed
from distrib.market.readers.table import Batch, Table, matches
from distrib.market.readers.times import Clock

DATABENTO_SCALE = 1e9


class Quotes:
    def __init__(self, table: Table, layout: Layout, numbers: Numbers, options: ReadOptions) -> None:
        self.format = f"{layout.vendor} {table.format}" if layout.vendor else table.format
        self._table = table
        self._layout = layout
        self._numbers = numbers
        self._options = options
        event_column = layout.other.get("event_time")
        self._event_clock = None if event_column is None else Clock(event_column, None, options)

    def parse(self, batch: Batch) -> Arrays:
        other, numbers = self._layout.other, self._numbers
        arrays: Arrays = {**depth.read(batch, self._layout.book, numbers)}
        if self._event_clock:  # event times are only counted, so their faults go to a throwaway batch
            arrays["event_time"] = self._event_clock.read(Batch(batch.table, batch.cells, batch.lines))
        if "update_id" in other:
            arrays["update_id"] = numbers.read(batch, other["update_id"])
            batch.reject(np.isnan(arrays["update_id"]), other["update_id"], "is not a number")
        if "action" in other:
            cleared = matches(batch.text(other["action"]), "R")
            arrays["bid"][cleared] = arrays["ask"][cleared] = np.nan
        if "flags" in other:
            bits = np.nan_to_num(numbers.read(batch, other["flags"]), posinf=0, neginf=0) % 256
            arrays["maybe_bad"] = bits.astype(np.uint8) & dbn.F_MAYBE_BAD_BOOK > 0
        return arrays

    def collect(self, pieces: Iterable[Arrays]) -> Arrays:
        return collected(self._table, pieces, self._table.expected_rows, self._layout.levels)

    def finish(self, arrays: Arrays, skipped_rows: int) -> tuple[Books, list[str], dict[str, Any]]:
        """The books, notes on them, and details for `inspect`."""
        details = {}
        if self._layout.vendor == "metatrader":
            arrays |= {side: carry_forward(arrays[side]) for side in ("bid", "ask")}
        if self._event_clock:
            name = "ts_event" if self._layout.vendor == "databento" else "event_time"
            details[f"{name}_steps_back"] = int((np.diff(arrays["event_time"]) < 0).sum())
        if "maybe_bad" in arrays:
            details["maybe_bad_book_rows"] = int(arrays["maybe_bad"].sum())
            arrays["halted"] = arrays["maybe_bad"] | arrays.get("halted", False)
        books, notes = assemble(arrays, self._options.price_scale or self._price_scale(arrays))
        if flagged := details.get("maybe_bad_book_rows"):
            notes.append(f"{flagged:,} rows are flagged F_MAYBE_BAD_BOOK, so they are not traded on.")
        if 2 * (books.bid_prices[:, 0] > books.ask_prices[:, 0]).sum() > len(books):
            notes.append("Most bids are above their asks. If the columns are swapped, name them with --column.")
        return books, notes, details

    def _price_scale(self, arrays: Arrays) -> float:
        """What the stored prices must be divided by.

        Databento's raw and pretty tables have the same header, so only the prices tell them apart.
        """
        if self._table.format == "dbn":
            return DATABENTO_SCALE
        if squashed(self._table.names[self._layout.book["bid"][0]]) != "bidpx00":
            return 1
        best = np.nan_to_num(np.concatenate([arrays["bid"][:, 0], arrays["ask"][:, 0]]))
        # In raw units, a million is a tenth of a cent. A table that only borrows the names needs stronger evidence.
        least = 1e6 if self._layout.vendor == "databento" else 1e9
        return DATABENTO_SCALE if abs(best).max() >= least and (best == np.rint(best)).all() else 1
