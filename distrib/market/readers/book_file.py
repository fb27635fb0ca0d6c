"""One file's books as they are stored, and how they come out of a table."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.market.books import Books
from distrib.market.readers import depth, limits
from distrib.market.readers.table import Batch, Table

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class BookFile:
    paths: tuple[Path, ...]  # the first has the times
    format: str
    books: Books  # in the file's order, so time may yet run backwards
    lines: NDArray[np.int64]  # [rows], in the first path
    row_word: str
    symbol: str | None
    skipped_rows: int
    notes: tuple[str, ...]
    details: dict[str, Any] = field(default_factory=dict)
    sort_keys: NDArray[Any] | None = None  # [rows], where the format lets rows be out of order

    def in_order(self) -> Books:
        books, lines = self.books, self.lines
        if self.sort_keys is not None and (np.diff(self.sort_keys) < 0).any():
            order = np.argsort(self.sort_keys, kind="stable")
            books = Books(*(getattr(books, field.name)[order] for field in fields(books)))
            lines = lines[order]
        if (back := books.times[1:] < books.times[:-1]).any():
            row = int(back.argmax()) + 1
            raise DistribError(
                f"{self.paths[0]}, {self.row_word} {lines[row]}: time runs backwards, from "
                f"{time_text(books.times[row - 1])} to {time_text(books.times[row])}. "
                "Sort the rows, oldest first."
            )
        return books


def time_text(nanoseconds: int) -> str:
    return re.sub(r"\.?0*$", "", str(np.datetime64(int(nanoseconds), "ns"))) + "Z"


def gather(
    table: Table, columns: Sequence[int], parse: Callable[[Batch], Arrays], levels: int, skip_bad_rows: bool
) -> tuple[Arrays, list[int]]:
    """What `parse` makes of the good rows, with their "lines"; and the lines that were skipped."""
    limits.check_books(table.path, table.expected_rows, levels)
    whole: Arrays = {}
    skipped: list[int] = []
    rows = 0
    fault = ""
    for batch in table.batches(table, columns):
        arrays = parse(batch) if len(batch) else {}
        skipped += batch.skipped_lines(skip_bad_rows)
        fault = fault or batch.first_fault()
        if not batch.good.any():
            continue
        good = slice(None) if batch.good.all() else batch.good
        start, rows = rows, rows + int(batch.good.sum())
        limits.check_books(table.path, rows, levels)
        for name, array in {**arrays, "lines": batch.lines}.items():
            if name not in whole:
                whole[name] = np.empty((max(rows, table.expected_rows), *array.shape[1:]), array.dtype)
            if len(whole[name]) < rows:
                _resize(whole[name], rows + rows // 8)
            whole[name][start:rows] = array[good]
    if fault and not rows:
        raise DistribError(f"{fault} No row of the file is good.")
    for array in whole.values():
        _resize(array, rows)
    return whole, skipped


def _resize(array: NDArray[Any], rows: int) -> None:
    """Resizes an array in place, as joining the batches at the end would hold the books twice.

    That is safe because no view of `array` exists yet.
    """
    array.resize((rows, *array.shape[1:]), refcheck=False)


def assemble(arrays: Mapping[str, NDArray[Any]], price_scale: float) -> tuple[Books, list[str]]:
    """Makes books that share the arrays' memory, and notes on what is odd about them."""
    notes = []
    has_sizes = "bid_size" in arrays
    if has_sizes and not any((arrays[role][:, 0] > 0).any() for role in ("bid_size", "ask_size")):
        has_sizes = False
        notes.append("Every size is zero, so sizes are not read.")
    prices, sizes = [], []
    holes = 0
    for side in ("bid", "ask"):
        prices.append(arrays[side] if has_sizes else np.ascontiguousarray(arrays[side][:, :1]))
        # With no size to say otherwise, a price of zero means no quote.
        sizes.append(arrays[f"{side}_size"] if has_sizes else np.where(prices[-1] == 0, 0, np.inf))
        holes += depth.mark_empty(prices[-1], sizes[-1])
        if price_scale != 1:
            prices[-1] /= price_scale  # exact, where multiplying by 1e-9 is not
    if holes:
        notes.append(f"Quotes beyond an empty level are left out, on {holes:,} sides of books.")
    halted = arrays.get("halted", np.zeros(len(arrays["time"]), bool))
    books = Books(arrays["time"], prices[0], prices[1], sizes[0], sizes[1], halted, arrays["features"])
    if 2 * (books.bid_prices[:, 0] > books.ask_prices[:, 0]).sum() > len(books):
        notes.append("Most bids are above their asks. If the columns are swapped, name them with --column.")
    return books, notes
