"""Books from one table that has both the times and the levels: every format but LOBSTER."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from distrib.errors import DistribError
from distrib.market.readers import depth, features, layout
from distrib.market.readers.book_file import Arrays, BookFile, assemble, gather
from distrib.market.readers.instruments import Selector, SymbolAbsent, from_name
from distrib.market.readers.numbers import Numbers, carry_forward
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.spellings import squashed
from distrib.market.readers.table import Batch, Table, matches
from distrib.market.readers.times import Clock

DATABENTO_SCALE = 1e9
_BINANCE_NAME = re.compile(r"(?i)(\w+)-bookTicker-.*")


def read(table: Table, options: ReadOptions) -> BookFile:
    found = layout.find(table, options)
    other = found.other
    named = None if "symbol" in other else from_name(table.path, _BINANCE_NAME, options.symbol)
    if options.symbol and other.keys() & {"symbol", "instrument_id"}:
        table = replace(table, expected_rows=0)  # the symbol may have few of the file's rows
    selector = Selector(other, options.symbol)
    numbers = Numbers(options.decimal)
    clock = Clock(other["time"], other.get("date"), options)
    event_column = other.get("event_time") if found.vendor in ("databento", "bookTicker") else None
    event_clock = None if event_column is None else Clock(event_column, None, options)

    def parse(batch: Batch) -> Arrays:
        selector.select(batch)
        if not len(batch):
            return {}
        arrays: Arrays = {"time": clock.read(batch), **depth.read(batch, found.book, numbers)}
        arrays["features"] = features.read(batch, found.features, numbers)
        if event_clock:  # event times are only counted, so their faults go to a throwaway batch
            arrays["event_time"] = event_clock.read(Batch(table, batch.cells, batch.lines))
        if "update_id" in other:
            arrays["update_id"] = numbers.read(batch, other["update_id"])
            batch.reject(np.isnan(arrays["update_id"]), other["update_id"], "is not a number")
        if "action" in other:
            cleared = matches(batch.text(other["action"]), "R")
            arrays["bid"][cleared] = arrays["ask"][cleared] = np.nan
        if "halted" in other:
            text = batch.text(other["halted"])
            arrays["halted"] = matches(text, r"1(\.0*)?|true|t|yes|y")
            valid = arrays["halted"] | matches(text, r"|0(\.0*)?|false|f|no|n")
            batch.reject(~valid, other["halted"], "is neither true nor false")
        return arrays

    arrays, skipped = gather(table, found.columns(), parse, found.levels, options.skip_bad_rows)
    if not arrays and selector.seen:
        raise SymbolAbsent.of(table.path, options.symbol, selector.seen)
    if not arrays:
        raise DistribError(f"{table.path} has no rows.")
    if found.vendor == "metatrader":
        arrays |= {side: carry_forward(arrays[side]) for side in ("bid", "ask")}
    books, notes = assemble(arrays, options.price_scale or _price_scale(table, found, arrays))
    for side, prices in (("bid", books.bid_prices), ("ask", books.ask_prices)):
        if np.isnan(prices[:, 0]).all():
            notes.append(f"No book has any {side}.")

    details: dict[str, Any] = {
        **table.details,
        "time_column": table.names[other["time"]] or other["time"] + 1,
    }
    if event_clock:
        name = "ts_event" if found.vendor == "databento" else "event_time"
        details[f"{name}_steps_back"] = int((np.diff(arrays["event_time"]) < 0).sum())
    return BookFile(
        (table.path,),
        f"{found.vendor} {table.format}" if found.vendor else table.format,
        books,
        arrays["lines"],
        table.row_word,
        selector.symbol or named,
        len(skipped),
        (*found.notes, *clock.notes, *numbers.notes, *notes),
        details,
        arrays.get("update_id"),
    )


def _price_scale(table: Table, found: layout.Layout, arrays: Arrays) -> float:
    """What the stored prices must be divided by.

    Databento's raw and pretty tables have the same header, so only the prices tell them apart.
    """
    if table.format == "dbn":
        return DATABENTO_SCALE
    if squashed(table.names[found.book["bid"][0]]) != "bidpx00":
        return 1
    best = np.nan_to_num(np.concatenate([arrays["bid"][:, 0], arrays["ask"][:, 0]]))
    # In raw units, a million is a tenth of a cent. A table that only borrows the names needs stronger evidence.
    least = 1e6 if found.vendor == "databento" else 1e9
    return DATABENTO_SCALE if abs(best).max() >= least and (best == np.rint(best)).all() else 1
