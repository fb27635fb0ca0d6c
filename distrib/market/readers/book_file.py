"""One file's books as they are stored, and how they come out of a table."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from distrib.background import in_background
from distrib.errors import DistribError
from distrib.market.books import Books
from distrib.market.readers import depth, limits
from distrib.market.readers.table import Batch, Table

Arrays = dict[str, NDArray[Any]]
Item = TypeVar("Item")

_MOST_GROWTH = 128  # times the books so far, since the first few say little about the rest
_LONG_STEP = 6 * 3600 * 10**9
_SESSIONS = (
    " If they are in order, and a night session has the next day's date, pass --column date=TradingDay for a CTP "
    "file, and otherwise --column date= with --date for the first evening."
)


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
    unused_columns: tuple[str, ...] = ()

    def in_order(self) -> Books:
        books, lines = self.books, self.lines
        if self.sort_keys is not None and (np.diff(self.sort_keys) < 0).any():
            order = np.argsort(self.sort_keys, kind="stable")
            books = Books(*(getattr(books, field.name)[order] for field in fields(books)))
            lines = lines[order]
        if (back := books.times[1:] < books.times[:-1]).any():
            row = int(back.argmax()) + 1
            is_dated, step = "date_column" in self.details, int(books.times[row - 1] - books.times[row])
            raise DistribError(
                f"{self.paths[0]}, {self.row_word} {lines[row]}: time runs backwards, from "
                f"{time_text(books.times[row - 1])} to {time_text(books.times[row])}. "
                "Sort the rows, oldest first." + _SESSIONS * (is_dated and step > _LONG_STEP)
            )
        return books


def time_text(nanoseconds: int) -> str:
    return re.sub(r"\.?0*$", "", str(np.datetime64(int(nanoseconds), "ns"))) + "Z"


def gather(
    table: Table, columns: Sequence[int], parse: Callable[[Batch], Arrays], levels: int, skip_bad_rows: bool
) -> tuple[Arrays, list[int]]:
    """What `parse` makes of the good rows, with their "lines"; and the lines that were skipped."""
    skipped: list[int] = []
    pieces = good_rows(table, columns, parse, skipped if skip_bad_rows else None)
    return collected(table, pieces, table.expected_rows, levels), skipped


def good_rows(
    table: Table, columns: Sequence[int], parse: Callable[[Batch], Arrays], skipped: list[int] | None
) -> Iterator[Arrays]:
    """Parses each batch, and adds its "lines". A bad row's line goes to `skipped`, or without that is an error."""
    return read_ahead(_parsed(read_ahead(table.batches(table, columns)), parse, skipped))


def _parsed(batches: Iterable[Batch], parse: Callable[[Batch], Arrays], skipped: list[int] | None) -> Iterator[Arrays]:
    fault = ""
    any_good = False
    for batch in batches:
        arrays = parse(batch) if len(batch) else {}
        lost = batch.skipped_lines(skipped is not None)
        if skipped is not None:
            skipped += lost
        fault = fault or batch.first_fault()
        if batch.good.any():
            any_good = True
            good = slice(None) if batch.good.all() else batch.good
            yield {name: array[good] for name, array in {**arrays, "lines": batch.lines}.items()}
    if fault and not any_good:
        raise DistribError(f"{fault} No row of the file is good.")


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Makes each item on another thread while the one before it is used. PyArrow and NumPy release the GIL."""
    iterator = iter(items)
    # Each thread ends by itself. Joining one when this generator is closed could deadlock, as the garbage
    # collector may do the closing, on any thread and under any lock.
    coming = in_background(next, iterator, None)
    while (item := coming.result()) is not None:
        coming = in_background(next, iterator, None)
        yield item


def collected(table: Table, pieces: Iterable[Arrays], fewest_books: int, levels: int) -> Arrays:
    """Joins pieces of books as they come, within the limit on memory."""
    limits.check_books(table.path, fewest_books, levels)
    whole: Arrays = {}
    rows = room = 0
    for piece in pieces:
        start, rows = rows, rows + len(piece["lines"])
        limits.check_books(table.path, rows, levels)
        if rows > room:
            likely = int(rows * min(1.25 * table.likely_rows / piece["lines"][-1], _MOST_GROWTH))
            room = max(2 * start, rows, fewest_books, min(likely, limits.most_books(levels)))
            for name, array in piece.items():
                whole[name] = _with_room(whole.get(name, array)[:start], room)
        for name, array in piece.items():
            whole[name][start:rows] = array
    for array in whole.values():
        array.resize((rows, *array.shape[1:]), refcheck=False)  # in place, which is safe as no view of it is left
    return whole


def _with_room(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """A copy with room for `rows`, which takes no memory until it is written.

    Growing in place is several times slower, since NumPy then zeroes the room, and does not ask for huge pages.
    """
    larger = np.empty((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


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
    contracts = arrays.get("contracts", np.zeros(len(halted), np.uint32))
    books = Books(arrays["time"], prices[0], prices[1], sizes[0], sizes[1], halted, arrays["features"], contracts)
    return books, notes
