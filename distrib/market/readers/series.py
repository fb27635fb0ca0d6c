"""Many files as one series of books."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from distrib.errors import DistribError
from distrib.market.books import Books
from distrib.market.readers import jumps, limits, lobster
from distrib.market.readers.book_file import BookFile, time_text
from distrib.market.readers.formats import read_file
from distrib.market.readers.instruments import listed
from distrib.market.readers.numbers import carry_forward
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import NoRows

_DATA = re.compile(r"(?i).*\.(csv|tsv|txt|parquet|pq|dbn|gz|zstd?|zip)")
_PAPERWORK = re.compile(r"(?i)[._].*|.*(readme|licen[cs]e).*|symbology\.csv")


@dataclass(frozen=True)
class Loaded:
    books: Books
    skipped_rows: int
    notes: tuple[str, ...]
    files: tuple[Path, ...]  # in the order of time, with both files of a LOBSTER pair
    misread: str | None = None  # the note that warns of what a stored run's own rules got wrong


@dataclass(frozen=True)
class _Part:
    paths: tuple[Path, ...]
    books: Books
    unused_columns: tuple[str, ...]


def data_files(paths: Sequence[Path]) -> list[Path]:
    """Lists the data files, searching folders to any depth. A file comes once, and a LOBSTER pair as its book file."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [file for file in sorted(path.rglob("*")) if _is_data(file, path)]
            if not found:
                raise DistribError(f"{path} has no CSV, Parquet or DBN files.")
        for file in found:
            pair = lobster.pair(file) if file.is_file() else None
            file = pair[1] if pair else file
            files.setdefault(file.resolve(), file)
    if not files:
        raise DistribError("No market data was given. Name a file or a folder.")
    return list(files.values())


def _is_data(file: Path, folder: Path) -> bool:
    is_paperwork = any(_PAPERWORK.fullmatch(part) for part in file.relative_to(folder).parts)
    return bool(_DATA.fullmatch(file.name)) and not is_paperwork and file.is_file()


def read_files(paths: Sequence[Path], options: ReadOptions) -> Iterator[tuple[Path, BookFile | NoRows]]:
    """Reads the data files one by one. Those with no rows come last, and are an error only if no other has any."""
    files = data_files(paths)
    empty = []
    for path in files:
        try:
            yield path, read_file(path, options)
        except NoRows as error:
            empty.append((path, error.with_traceback(None)))
    if len(empty) == len(files):
        raise empty[0][1]
    yield from empty


def read_series(paths: Sequence[Path], options: ReadOptions) -> Loaded:
    parts: list[_Part] = []
    symbols: dict[str, Path] = {}
    noted: dict[str, list[Path]] = {}
    skipped = cells = rows = 0
    for path, file in read_files(paths, options):
        if isinstance(file, NoRows):
            noted.setdefault(file.note, []).append(path)
            continue
        if file.symbol:
            symbols.setdefault(file.symbol, path)
        if len(symbols) > 1:
            raise DistribError(
                f"{' and '.join(map(str, symbols.values()))} hold different instruments: {listed(symbols)}. "
                "Choose one with --symbol."
            )
        parts.append(_Part(file.paths, file.in_order(), file.unused_columns))
        skipped += file.skipped_rows
        rows, cells = rows + len(file.books), cells + file.books.bid_prices.size
        limits.check_books(path, rows, round(cells / rows))
        unused = [f"Columns that are not used: {', '.join(file.unused_columns)}."] * bool(file.unused_columns)
        for note in (*file.notes, *unused):
            noted.setdefault(note, []).append(path)

    parts.sort(key=lambda part: (part.books.times[0], part.books.times[-1]))
    notes = [f"{at[0]}{f' and {len(at) - 1} more' * (len(at) > 1)}: {note}" for note, at in noted.items()]
    shallowest = min(parts, key=lambda part: part.books.levels)
    levels = shallowest.books.levels
    if any(part.books.levels > levels for part in parts):
        notes.append(f"{shallowest.paths[-1]} has a depth of {levels}, so the other files are cut to that.")
    files = tuple(path for part in parts for path in part.paths)
    books = _joined(parts, levels)
    books = replace(books, features=carry_forward(books.features))
    notes += _late_features(books, options.features, files[-1])
    if rolls := len(books.rolls()):
        notes.append(f"The contract or its id changes {rolls:,} time(s). No position is held through a change.")
    if not (options.one_instrument or options.by_first_rules):
        _refuse_jumps(books, parts)
    return Loaded(books, skipped, tuple(notes), files)


def _refuse_jumps(books: Books, parts: Sequence[_Part]) -> None:
    if jump := jumps.there_and_back(books):
        part = next(part for part in parts if part.books.times[-1] >= jump.time)
        raise DistribError(f"{part.paths[-1]}: {jump.warning(part.unused_columns)}")


def _late_features(books: Books, names: Sequence[str], last_file: Path) -> list[str]:
    """Notes on the features that start blank. Nothing earlier can fill those rows, and nothing later may."""
    notes = []
    for name, blanks in zip(names, np.isnan(books.features).sum(axis=0), strict=True):
        if blanks == len(books):
            raise DistribError(f"--feature {name} is blank in every row, up to the end of {last_file}.")
        if blanks:
            notes.append(f"--feature {name} has no value in the first {blanks:,} rows, so they are not traded on.")
    return notes


def _joined(parts: Sequence[_Part], levels: int) -> Books:
    for earlier, later in pairwise(parts):
        names = f"{earlier.paths[-1]} and {later.paths[-1]}"
        if later.books.times[0] < earlier.books.times[-1]:
            raise DistribError(
                f"{names} overlap: one starts at {time_text(later.books.times[0])}, before the other ends at "
                f"{time_text(earlier.books.times[-1])}. Give one instrument's files, and each period once."
            )
        if earlier.books.has_sizes != later.books.has_sizes:
            raise DistribError(f"Only one of {names} has sizes. Leave it out, or ignore sizes: --column bid_size=")
    if len(parts) == 1:
        return parts[0].books
    return Books.joined([part.books.best_levels(levels) for part in parts])
