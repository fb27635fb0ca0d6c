"""NautilusTrader's Parquet files, whose prices and sizes are little-endian integers in fixed point."""

import re
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import flags

Decoders = Mapping[str, Callable[[pa.Array], pa.Array]]  # by column name

_DECIMALS = {8: 9, 16: 16}  # by the number of bytes
_COLUMN = re.compile(r"(?i)(?:bid|ask)(?:_price|(?P<size>_size))?(?:_\d+)?")
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())  # what pandas and Polars make of a fixed size


def decoders(schema: pa.Schema, options: ReadOptions) -> Decoders:
    """For each price or size column in fixed point, a function that turns its cells into decimals."""
    metadata = schema.metadata or {}
    has_its_times = bool({"ts_init", "ts_event"} & set(schema.names))
    # Early releases stored plain int64, which only the metadata tells from ordinary numbers.
    has_integers = b"price_precision" in metadata and not options.by_first_rules
    found = {}
    for field in schema:
        if not (column := _COLUMN.fullmatch(field.name)):
            continue
        is_size = bool(column["size"])
        if (
            field.type in map(pa.binary, _DECIMALS)
            or (has_its_times and field.type in _BYTES)
            or (has_integers and field.type in (pa.int64(), pa.uint64()) and (is_size or not options.price_scale))
        ):
            precision = metadata.get(b"size_precision" if is_size else b"price_precision", b"")
            found[field.name] = partial(_decimals, not is_size, int(precision) if precision.isdigit() else None)
    return found


def symbol(schema: pa.Schema) -> str | None:
    """The instrument that the metadata names, unless a column does."""
    return None if "symbol" in schema.names else (schema.metadata or {}).get(b"instrument_id", b"").decode() or None


def _decimals(is_signed: bool, precision: int | None, cells: pa.Array) -> pa.Array:
    if cells.type in _BYTES:
        cells = cells.cast(pa.large_binary())
        cells = cells.cast(pa.binary(16 if pc.max(pc.binary_length(cells)).as_py() == 16 else 8))
    width = cells.type.byte_width
    words = np.frombuffer(cells.buffers()[1], "<i8", len(cells) * width // 8, cells.offset * width).reshape(
        len(cells), -1
    )
    high = words[:, -1]
    # The extremes of the type stand for no value.
    known = flags(cells.is_valid()) & (~np.isin(high, (2**63 - 1, -(2**63))) if is_signed else high != -1)
    wide = np.stack([words[:, 0], high if width == 16 else (high >> 63) * is_signed], axis=1) * known[:, None]
    values = pa.Array.from_buffers(pa.decimal128(38, _DECIMALS[width]), len(cells), [None, pa.py_buffer(wide)])
    # Values made from floats carry stray digits beyond the instrument's precision, which NautilusTrader drops too.
    return pc.if_else(known, values if precision is None else pc.round(values, precision), None)
