"""Prices and sizes, from cells of any type."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import Batch, Mask, flags, is_text, matches

_FIRST_BLANK = r"|nan|na|null|none"
_BLANK = _FIRST_BLANK + r"|#?n/a( n/a)?|n\.a\.?|<na>|nil|\\n|--?"
_SPACES = r" \x{a0}\x{202f}'\x{2019}"  # between thousands, whatever the decimal mark
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # decimal, thousands
_EITHER_WAY = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def _plain(mark: str) -> str:
    return rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?"


def _grouped(mark: str, thousands: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+([{mark}]\d*)?"


def with_point(text: pa.Array, decimal: str) -> tuple[pa.Array, Mask]:
    """Rewrites numbers with a decimal point, so that PyArrow can parse them.

    Other cells become null. Also returns which cells had their thousands marked.
    """
    mark, thousands = _MARKS[decimal]
    valid = matches(text, _plain(mark))
    grouped = np.zeros_like(valid) if valid.all() else matches(text, _grouped(mark, thousands)) & ~valid
    if grouped.any():
        text = pc.replace_substring_regex(text, f"[{thousands}{_SPACES}]", "")
    return pc.if_else(valid | grouped, pc.replace_substring(text, mark, "."), None), grouped


class Numbers:
    """Holds a file's decimal mark, once its cells have shown it."""

    def __init__(self, options: ReadOptions) -> None:
        self.decimal = options.decimal
        self.blank = _FIRST_BLANK if options.by_first_rules else _BLANK
        self.notes: list[str] = []

    def learn_mark(self, batch: Batch, columns: Sequence[int]) -> None:
        """Infers the decimal mark from the last mark in most cells, so one mistyped cell cannot rescale the rest."""
        if self.decimal or not (columns := [column for column in columns if is_text(batch.cells[column])]):
            return
        encoded = pa.concat_arrays([batch.cells[column] for column in columns]).fill_null("").dictionary_encode()
        text, cells = encoded.dictionary, encoded.indices.to_numpy()
        if not flags(pc.match_substring_regex(text, "[.,]")).any():
            return
        text = pc.utf8_trim_whitespace(text)
        # A mark that comes twice in a number is between thousands, so the other is the decimal mark.
        points = matches(text, r"[^.]*\.[^.,]*|[^.]*,[^.]*,[^.]*")[cells]
        commas = matches(text, r"[^,]*,[^.,]*|[^,]*\.[^,]*\.[^,]*")[cells]
        clear = ~matches(text, _EITHER_WAY)[cells]
        if points.any() and points.sum() >= commas.sum():
            self.decimal = "point"
        elif (commas & clear).any():
            self.decimal = "comma"
        elif (points & clear).sum() > 1:
            self.decimal = "point"
        elif commas.any():
            column, row = divmod(int(commas.argmax()), len(batch))
            if batch.table.delimiter != ";":
                raise DistribError(
                    f"{batch.describe(row, columns[column])} may have a decimal comma, or one between "
                    "thousands. Pass --decimal comma or --decimal point."
                )
            self.decimal = "comma"  # spreadsheets separate with semicolons when the comma is the decimal mark
            self.notes.append("Commas are read as decimal marks. If they mark thousands, pass --decimal point.")

    def read(self, batch: Batch, column: int, is_price: bool = False) -> NDArray[np.float64]:
        """Reads a column as floats, with NaN where a cell is blank or bad."""
        cells = batch.cells[column]
        if is_text(cells):
            values = self._parsed(batch, column, is_price)
        elif pa.types.is_decimal(cells.type) or cells.type == pa.float32():
            # Through text, the float32 nearest to 1.1 becomes 1.1 and not 1.100000023841858.
            encoded = cells.dictionary_encode()
            values = _floats(encoded.dictionary.cast(pa.string()).cast(pa.float64()).take(encoded.indices))
        else:
            values = _floats(cells)
        batch.reject(np.isinf(values), column, "is not a finite number")
        return values

    def _parsed(self, batch: Batch, column: int, is_price: bool) -> NDArray[np.float64]:
        if self.decimal != "comma":
            try:
                _floats(batch.cells[column][:16])  # a cast that fails is slow, so try a few cells first
                return _floats(batch.cells[column])
            except pa.ArrowInvalid:
                pass
        text = batch.text(column)
        numbers, grouped = with_point(text, self.decimal or "point")
        values = _floats(numbers)
        if (missing := np.isnan(values)).any():
            batch.reject(missing & ~matches(text, self.blank), column, "is not a number")
        if is_price and grouped.any() and (others := values[~grouped & ~missing & (values != 0)]).size:
            # One 86,655 among many 86.655 is a slip of the finger.
            slips = grouped & matches(text, _EITHER_WAY) & (abs(values) > 100 * np.median(abs(others)))
            batch.reject(slips, column, "has another decimal mark than the prices around it")
        return values


def carry_forward(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Fills each NaN in values [rows, columns] with the last number above it, where there is one."""
    rows = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(rows), axis=0)


def _floats(cells: pa.Array) -> NDArray[np.float64]:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
