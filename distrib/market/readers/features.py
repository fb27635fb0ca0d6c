"""The columns of a file that the user names with --feature, such as a signal of their own."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.market.readers.numbers import Numbers
from distrib.market.readers.table import Batch, is_text, matches

_NUMERIC_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
_FEWEST_WORDS = 3  # fewer could be mistyped numbers, which are malformed rows


def read(batch: Batch, columns: Sequence[int], numbers: Numbers) -> NDArray[np.float64]:
    """Reads the columns as [rows, columns], with NaN where a cell is blank. True is 1, and false is 0."""
    values = np.empty((len(batch), len(columns)))
    numbers.learn_mark(batch, columns)
    for place, column in enumerate(columns):
        values[:, place] = _column(batch, column, numbers)
    return values


def _column(batch: Batch, column: int, numbers: Numbers) -> NDArray[np.float64]:
    cells = batch.cells[column]
    if not is_text(cells):
        if not any(is_numeric(cells.type) for is_numeric in _NUMERIC_TYPES):
            raise DistribError(
                f"{batch.table.path}, {batch.table.title(column)} holds {cells.type}, and --feature needs numbers."
            )
        return numbers.read(batch, column)
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.if_else(matches(cells, rf"\s*{word}\s*"), digit, cells)
    alone = Batch(batch.table, {column: cells}, batch.lines)
    values = numbers.read(alone, column)
    words = ~alone.good
    if words.sum() >= min(_FEWEST_WORDS, len(batch)) and np.isnan(values).all():
        raise DistribError(f"{batch.describe(int(words.argmax()), column)} is text, and --feature needs numbers.")
    batch.reject(words, column, "is not a finite number")
    return values
