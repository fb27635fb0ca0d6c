"""Delimited text: where the table starts, what separates its cells, and which line each row is on."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distrib.errors import DistribError
from distrib.market.readers import not_books, spellings, streams
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import Batch, NoRows, Table, flags

HEAD_BYTES = 1 << 20
HEAD_LINES = 200
BLOCK_BYTES = 8 << 20
DELIMITERS = "\t;|, "  # commas and spaces come last, since they also occur inside cells


def open_table(path: Path, options: ReadOptions) -> Table:
    lines = _head(path)
    delimiter = _delimiter(path, lines)
    rows = [_split(line, delimiter) for line in lines]
    header = _header(rows, options)
    start = header + 1 if header is not None else _first_data_row(rows)
    sample = [row for row in rows[start:] if any(row)]
    if not sample:
        raise NoRows(f"{path} has a header but no rows.")
    width = _usual_width(sample)
    names = [""] * width
    if header is not None:
        given = rows[header]
        # Either the header or the rows may end in a separator that the other lacks.
        trailing = not any(given[width:]) and not any(any(row[len(given) : width]) for row in sample)
        names = (given + names)[:width] if trailing else given
    longest = max(map(len, lines)) + 2
    return Table(
        path,
        "csv",
        names,
        partial(_batches, start),
        expected_rows=path.stat().st_size // longest // 2,  # halved, as later lines may be longer
        sample=[row for row in sample if len(row) == len(names)],
        delimiter=delimiter,
    )


def _decoded(path: Path, data: bytes) -> str:
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(data)
    except UnicodeDecodeError:
        raise DistribError(f"{path} is not UTF-8 text, Parquet or DBN. Save it as UTF-8 CSV.") from None


def _head(path: Path) -> list[str]:
    with streams.opened(path) as stream:
        data = stream.read(HEAD_BYTES)
    text = _decoded(path, data)
    if not text.strip():
        raise NoRows(f"{path} is empty.")
    not_books.check_text(path, text)
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=HEAD_LINES)
    cut_short = len(lines) > HEAD_LINES or len(data) == HEAD_BYTES
    return lines[:-1] if cut_short else lines


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip().strip('"') for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:  # a cell too long to be part of a table
        return []


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The most common number of cells in a row, with wide rows counting for more than the narrow ones of a title."""
    cells = Counter[int]()
    for row in rows:
        cells[len(row)] += len(row) * any(row)
    return max(cells, key=cells.__getitem__, default=0)


def _delimiter(path: Path, lines: Sequence[str]) -> str:
    last = [line for line in lines if line.strip()][-20:]
    for fewest_cells in (3, 2):
        for delimiter in DELIMITERS:
            rows = [_split(line, delimiter) for line in last]
            if _usual_width(rows) >= fewest_cells and (delimiter != " " or "," not in "".join(last)):
                return delimiter
    raise DistribError(f"{path} is not a table: no commas, semicolons or tabs divide its lines into columns.")


def _is_data(row: Sequence[str]) -> bool:
    numbered_names = list(row) == [str(position) for position in range(len(row))]  # as pandas writes
    return not numbered_names and any(re.fullmatch(r"[-+]?\d[-+\d.,:/ TZeE]*", cell) for cell in row)


def _first_data_row(rows: Sequence[Sequence[str]]) -> int:
    """The index of the first row that holds data, in a file with no header.

    A malformed first row is data too, and must not pass for a title.
    """
    numeric = (index for index, row in enumerate(rows) if _is_data(row))
    return next(numeric, 0)


def _header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int | None:
    named = {name.lower() for name in options.columns.values() if name and not name.isdigit()}
    is_known = spellings.of(options).is_known
    known = [0 if _is_data(row) else sum(cell.lower() in named or is_known(cell) for cell in row) for row in rows]
    if max(known) >= 2:
        return known.index(max(known))
    width = _usual_width(rows)
    above = range(_first_data_row(rows))
    return next((row for row in reversed(above) if sum(map(bool, rows[row])) >= max(2, width - 1)), None)


def _blocks(path: Path) -> Iterator[bytes]:
    """Yields the file's bytes in blocks of whole lines."""
    rest = b""
    with streams.opened(path) as stream:
        while data := stream.read(BLOCK_BYTES):
            # A final \r may be the first half of \r\n.
            if end := data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1:
                yield b"".join([rest, memoryview(data)[:end]])
                rest = data[end:]
            elif len(rest := rest + data) > BLOCK_BYTES:
                raise DistribError(f"{path} has a line of more than {BLOCK_BYTES:,} bytes.")
    if rest:
        yield rest


def _batches(start: int, table: Table, columns: Sequence[int]) -> Iterator[Batch]:
    lines_before = 0
    for block in _blocks(table.path):
        if not block.isascii():
            _decoded(table.path, block)
        skip = 0 if lines_before else start
        batch, lines = _parse(table, columns, block, skip, lines_before)
        lines_before += lines
        _drop_filler(batch, columns)
        yield batch


def _parse(table: Table, columns: Sequence[int], block: bytes, skip: int, before: int) -> tuple[Batch, int]:
    """The block's rows, as text, and its count of lines."""
    keys = [str(column) for column in range(len(table.names))]
    wanted = [keys[column] for column in sorted({*columns, len(keys) - 1})]
    misfits = []

    def note_misfit(row: pyarrow.csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(block if block.endswith((b"\n", b"\r")) else block + b"\n"),
        # PyArrow numbers the misfits only when it has one thread.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, skip_rows=skip, column_names=keys),
        pyarrow.csv.ParseOptions(delimiter=table.delimiter, ignore_empty_lines=False, invalid_row_handler=note_misfit),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    count = skip + parsed.num_rows + len(misfits)
    lines = before + np.delete(np.arange(skip, count) + 1, [row.number - skip - 1 for row in misfits])
    batch = Batch(table, {int(key): parsed[key].combine_chunks() for key in wanted}, lines)

    # A quote that is never closed swallows the rows below it, which nothing could then count.
    unclosed = [before + row.number for row in misfits if "\n" in row.text.strip()]
    if b'"' in block:
        last = batch.cells[len(keys) - 1]
        unclosed += list(lines[flags(pc.match_substring_regex(last, f"[\r\n](.*[{table.delimiter}]){{2}}"))][:1])
    if unclosed:
        raise DistribError(f"{table.path}, line {min(unclosed)} opens a quote and does not close it.")
    for row in misfits:
        if row.text.strip(DELIMITERS + "\x1a"):
            batch.lose(before + row.number, f"should have {len(keys)} cells, but has {row.actual_columns}")
    return batch, count


def _drop_filler(batch: Batch, columns: Sequence[int]) -> None:
    """Drops empty rows, and repeats of the header where files were joined end to end."""
    filler = np.ones(len(batch), bool)
    for column in columns:
        filler &= flags(pc.is_in(batch.text(column), pa.array(["", batch.table.names[column]])))
        if not filler.any():
            return
    batch.keep(~filler)
