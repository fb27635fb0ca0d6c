"""Books from one table that has the times in it, which is every format but LOBSTER.

Its rows are quotes or level changes. What the two share is read here: the instrument, the time, halts and features.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from distrib.market.readers import changes, features, instruments, layout, quotes
from distrib.market.readers.book_file import Arrays, BookFile, good_rows
from distrib.market.readers.numbers import Numbers
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import FALSE, TRUE, Batch, NoRows, Table
from distrib.market.readers.times import SECOND, Clock, Times

_BINANCE_NAME = re.compile(r"(?i)(\w+)-bookTicker-.*")


def read(table: Table, options: ReadOptions) -> BookFile:
    found = layout.find(table, options)
    other = found.other
    named = None if "symbol" in other else instruments.from_name(table.path, _BINANCE_NAME, options.symbol)
    selector = instruments.Selector(other, options)
    if options.symbol and selector.can_choose:
        table = replace(table, expected_rows=0)  # the symbol may have few of the file's rows
    numbers = Numbers(options)
    clock = Clock(other["time"], other.get("date"), options)
    reader = (quotes.Quotes if found.book else changes.Changes)(table, found, numbers, options)

    def parse(batch: Batch) -> Arrays:
        contracts = selector.select(batch)
        if not len(batch):
            return {}
        arrays: Arrays = {"contracts": contracts, "time": clock.read(batch), **reader.parse(batch)}
        arrays["features"] = features.read(batch, found.features, numbers)
        if "milliseconds" in other:
            arrays["time"] = _with_milliseconds(arrays["time"], batch, other["milliseconds"], numbers)
        if "halted" in other:
            arrays["halted"] = batch.choice(other["halted"], TRUE, f"{FALSE}|", "is neither true nor false")
        return arrays

    skipped: list[int] = []
    arrays = reader.collect(good_rows(table, found.columns(), parse, skipped if options.skip_bad_rows else None))
    if not arrays and selector.seen:
        raise instruments.absent(table.path, options.symbol, selector.seen)
    if not arrays:
        raise NoRows(f"{table.path} has no rows.")
    selector.check_contracts(table.path, arrays["time"], arrays["contracts"])
    books, notes, details = reader.finish(arrays, len(skipped))
    if selector.other_rows:
        details["rows_of_other_symbols"] = selector.other_rows
        others = instruments.listed(selector.seen - {selector.symbol or selector.wanted})
        notes.append(f"Rows for {others or 'other venues or contracts'} are left out.")

    times: dict[str, Any] = {
        f"{role}_column": table.names[other[role]] or other[role] + 1 for role in ("time", "date") if role in other
    }
    return BookFile(
        (table.path,),
        reader.format,
        books,
        arrays["lines"],
        table.row_word,
        selector.symbol or named or (selector.wanted if selector.can_choose else None),
        len(skipped),
        (*found.notes, *clock.notes, *numbers.notes, *notes),
        {**table.details, **times, **details},
        arrays.get("update_id"),
        found.unused(table),
    )


def _with_milliseconds(times: Times, batch: Batch, column: int, numbers: Numbers) -> Times:
    """Adds the milliseconds of a column of their own to times that are all whole seconds."""
    if (times[batch.good] % SECOND).any():
        return times
    milliseconds = np.nan_to_num(numbers.read(batch, column))
    wrong = (milliseconds < 0) | (milliseconds >= 1000)
    batch.reject(wrong, column, "is not from 0 to 999 (--column milliseconds= leaves the column out)")
    return times + np.where(wrong, 0, np.rint(milliseconds * 1e6)).astype(np.int64)
