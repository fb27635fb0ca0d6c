"""Rows of cells from any format, and the faults found in them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrib.errors import DistribError

Mask = NDArray[np.bool_]

TRUE, FALSE = r"1([.,]0*)?|true|t|yes|y", r"0([.,]0*)?|false|f|no|n"


class NoRows(DistribError):
    """A file has no rows, or none for the wanted symbol. Among files that do, it is passed over with a note."""

    def __init__(self, message: str, note: str = "Left out, having no rows.") -> None:
        super().__init__(message)
        self.note = note


@dataclass(frozen=True)
class Table:
    path: Path
    format: str
    names: Sequence[str]  # blank if there is no header
    batches: Callable[["Table", Sequence[int]], Iterator["Batch"]]  # of the columns at these positions
    expected_rows: int  # exact, or for text half an estimate
    sample: Sequence[Sequence[str]] = ()  # the first rows, as text
    delimiter: str | None = None
    details: dict[str, object] = field(default_factory=dict)

    @property
    def row_word(self) -> str:
        return "line" if self.delimiter else "row"

    @property
    def likely_rows(self) -> int:
        return self.expected_rows * (2 if self.delimiter else 1)

    def title(self, column: int) -> str:
        return f"column '{self.names[column]}'" if self.names[column] else f"column {column + 1}"


class Batch:
    """Some rows of a table. Faults are gathered while cells are parsed, so that the earliest is the one reported."""

    def __init__(self, table: Table, cells: dict[int, pa.Array], lines: NDArray[np.int64]) -> None:
        self.table = table
        self.cells = cells
        self.lines = lines  # counted from 1
        self.good = np.ones(len(lines), bool)
        self._lost: list[int] = []  # lines that could not be split into cells
        self._faults: list[tuple[int, str]] = []

    def __len__(self) -> int:
        return len(self.lines)

    def text(self, column: int) -> pa.Array:
        """A column's cells as trimmed text, blank where null."""
        return _trimmed(self.cells[column])

    def labels(self, column: int) -> tuple[pa.Array, NDArray[np.int32]]:
        """A column's distinct cells as trimmed text, and each row's place among them. Fast where cells repeat."""
        encoded = self.cells[column].dictionary_encode(null_encoding="encode")
        return _trimmed(encoded.dictionary), encoded.indices.to_numpy()

    def choice(self, column: int, yes: str, no: str, reason: str) -> Mask:
        """Marks the cells that match the pattern `yes`, and rejects those that match neither pattern."""
        labels, rows = self.labels(column)
        self.reject(~matches(labels, f"{yes}|{no}")[rows], column, reason)
        return matches(labels, yes)[rows]

    def keep(self, rows: Mask) -> None:
        if not rows.all():
            self.cells = {column: cells.filter(rows) for column, cells in self.cells.items()}
            self.lines, self.good = self.lines[rows], self.good[rows]

    def describe(self, row: int, column: int) -> str:
        value = str(self.cells[column].slice(row, 1).cast(pa.string())[0].as_py() or "")
        place = f"{self.table.path}, {self.table.row_word} {self.lines[row]}, {self.table.title(column)}"
        return f"{place}: {repr(value[:40]) if value.strip() else 'a blank cell'}"

    def reject(self, rows: Mask, column: int, reason: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            self._faults.append((self.lines[row], f"{self.describe(row, column)} {reason}"))
            self.good &= ~rows

    def lose(self, line: int, reason: str) -> None:
        if not self._lost:
            self._faults.append((line, f"{self.table.path}, line {line} {reason}"))
        self._lost.append(line)

    def skipped_lines(self, skip_bad_rows: bool) -> list[int]:
        if self._faults and not skip_bad_rows:
            raise DistribError(f"{self.first_fault()} Mend it, or pass --skip-bad-rows.")
        return self._lost + self.lines[~self.good].tolist()

    def first_fault(self) -> str:
        return min(self._faults, key=lambda fault: fault[0])[1] + "." if self._faults else ""


def _trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type)


def flags(cells: pa.Array) -> Mask:
    return cells.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> Mask:
    return flags(pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True))


def distinct(cells: pa.Array) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct values, and each row's place among them.

    Dates and symbols repeat, so there are few enough to loop over in Python.
    """
    encoded = cells.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
