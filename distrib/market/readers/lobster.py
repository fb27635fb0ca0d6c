"""LOBSTER's pairs of files: row i of the book file follows row i of the message file, which has the time."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.market.readers import delimited, depth, features, instruments, layout, spellings, streams
from distrib.market.readers.book_file import Arrays, BookFile, assemble, gather
from distrib.market.readers.numbers import Numbers
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import Batch, Mask, NoRows, Table
from distrib.market.readers.times import Clock

PRICE_SCALE = 10_000
NO_PRICE = 9_999_999_999
TIME, TYPE, PRICE = 0, 1, 4  # positions in the message file
HALT_TYPE, HALTED, RESUMED = 7, -1, 1  # between the two comes 0: quoting, but not yet trading

_NAME = re.compile(r"(?i)(.+)_\d{4}-\d\d-\d\d_\d+_\d+_(?:message|orderbook)_\d+\..*")
_HALF = re.compile(r"(?i)(.*)(message|orderbook)(.*)")


def pair(path: Path) -> tuple[Path, Path] | None:
    """The message file and the book file, if `path` is one of them."""
    packed = path.suffix.lower() in streams.SUFFIXES
    if not (parts := _HALF.fullmatch(path.stem if packed else path.name)):
        return None
    is_message = parts[2].lower() == "message"
    name = parts[1] + ("orderbook" if is_message else "message") + parts[3]
    for suffix in (path.suffix if packed else "", "", *streams.SUFFIXES):
        if (partner := path.with_name(name + suffix)).is_file():
            return (path, partner) if is_message else (partner, path)
    if _NAME.fullmatch(path.name):
        raise DistribError(f"{path} is half of a LOBSTER pair, and {name} is not beside it.")
    return None


def read(message_path: Path, book_path: Path, options: ReadOptions) -> BookFile:
    symbol = instruments.from_name(book_path, _NAME, options.symbol)
    message_table, book_table = _opened(message_path, options), _opened(book_path, options)
    if not (message_table or book_table):
        raise NoRows(f"{book_path} and {message_path.name} have no rows.")
    if not (message_table and book_table):
        raise DistribError(f"Only one of {message_path} and {book_path.name} has rows.")
    with streams.failures_named(message_path):
        messages, skipped_messages = _messages(message_table, options)
    with streams.failures_named(book_path):
        found = _layout(book_table, options)
        levels, skipped_books = _levels(book_table, found, options)
    total, book_total = (
        len(messages["lines"]) + len(skipped_messages),
        len(levels["lines"]) + len(skipped_books),
    )
    if total != book_total:
        raise DistribError(
            f"{message_path} has {total:,} rows but {book_path.name} has {book_total:,}. "
            "A LOBSTER pair has one book for each message."
        )
    types, counts = np.unique(messages["type"], return_counts=True)
    messages["halted"] = _halted(messages["type"], messages["price"])
    if skipped_messages or skipped_books:
        places = _places(messages["lines"], skipped_messages), _places(levels["lines"], skipped_books)
        both, in_messages, in_levels = np.intersect1d(*places, return_indices=True)
        if not both.size:
            raise DistribError(f"{book_path} has no good row whose message is good too.")
        messages = {name: array[in_messages] for name, array in messages.items()}
        levels = {name: array[in_levels] for name, array in levels.items()}
    books, notes = assemble(levels | messages, options.price_scale or PRICE_SCALE)
    details = {
        "message_file": message_path.name,
        "message_types": {f"{kind:g}": int(count) for kind, count in zip(types, counts, strict=True)},
    }
    return BookFile(
        (message_path, book_path),
        "lobster",
        books,
        messages["lines"],
        "line",
        symbol,
        total - len(books),
        tuple(notes),
        details,
        unused_columns=found.unused(book_table),
    )


def _opened(path: Path, options: ReadOptions) -> Table | None:
    with streams.failures_named(path), suppress(NoRows):
        return delimited.open_table(path, options)
    return None


def _messages(table: Table, options: ReadOptions) -> tuple[Arrays, list[int]]:
    if len(table.names) < 6:
        raise DistribError(f"{table.path} has {len(table.names)} columns, and a LOBSTER message file has 6.")
    clock = Clock(TIME, None, replace(options, time_unit="s"))
    numbers = Numbers(options)

    def parse(batch: Batch) -> Arrays:
        numbers.learn_mark(batch, [PRICE])
        types, prices = numbers.read(batch, TYPE), numbers.read(batch, PRICE)
        batch.reject(~np.isin(types, range(1, 8)), TYPE, "is not a message type from 1 to 7")
        unknown = (types == HALT_TYPE) & ~np.isin(prices, (HALTED, 0, RESUMED))
        batch.reject(unknown, PRICE, "is not a halt's -1, 0 or 1")
        return {"time": clock.read(batch), "type": types, "price": prices}

    return gather(table, [TIME, TYPE, PRICE], parse, 1, options.skip_bad_rows)


def _layout(table: Table, options: ReadOptions) -> layout.Layout:
    spelled = spellings.of(options)
    if any(map(spelled.book_role, table.names)):  # somebody has added a header
        columns = layout.book_columns(table, table.names, {}, spelled)
    else:
        width = len(table.names) - (not any(row[-1] for row in table.sample))
        if width % 4:
            raise DistribError(f"{table.path} has {width} columns, and a LOBSTER book file has 4 a level.")
        roles = ("ask", "ask_size", "bid", "bid_size")
        columns = {role: list(range(first, width, 4)) for first, role in enumerate(roles)}
    columns = {role: levels[: options.levels] for role, levels in columns.items()}
    return layout.Layout(columns, {}, features=layout.feature_columns(table, options.features))


def _levels(table: Table, found: layout.Layout, options: ReadOptions) -> tuple[Arrays, list[int]]:
    numbers = Numbers(options)

    def parse(batch: Batch) -> Arrays:
        arrays = depth.read(batch, found.book, numbers, NO_PRICE)
        return arrays | {"features": features.read(batch, found.features, numbers)}

    return gather(table, found.columns(), parse, found.levels, options.skip_bad_rows)


def _places(lines: NDArray[np.int64], skipped: Sequence[int]) -> NDArray[np.int64]:
    """Each good row's number among all rows. Lines will not do, as either file may have empty ones."""
    return np.arange(len(lines)) + np.searchsorted(np.sort(skipped), lines)


def _halted(types: NDArray[np.float64], prices: NDArray[np.float64]) -> Mask:
    is_marker = types == HALT_TYPE
    markers = prices[is_marker]
    began_halted = markers.size > 0 and markers[0] != HALTED
    return np.concatenate([[began_halted], markers != RESUMED])[is_marker.cumsum()]
