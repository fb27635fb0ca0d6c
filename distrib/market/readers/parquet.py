"""Parquet files, a batch at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distrib.errors import DistribError
from distrib.market.readers import nautilus, streams
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import Batch, NoRows, Table

BATCH_CELLS = 1 << 20


def open_table(path: Path, options: ReadOptions) -> Table:
    source: pa.NativeFile | str = str(path)
    if streams.compression(path):  # Parquet is read from its end, which a compressed stream cannot seek
        with streams.opened(path) as stream:
            source = pa.BufferReader(stream.read())
    # Unbuffered, PyArrow would hold a whole row group beside the books.
    file = pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20)
    if not file.metadata.num_rows:
        raise NoRows(f"{path} has no rows.")
    schema = file.schema_arrow
    # pandas stores an index that has no name under one of its own.
    names = [
        "time" if field.name == "__index_level_0__" and pa.types.is_timestamp(field.type) else field.name
        for field in schema
    ]
    names = schema.names if names.count("time") > 1 else names
    decoders = nautilus.decoders(schema, options)
    symbol = nautilus.symbol(schema) if decoders else None
    return Table(
        path,
        "nautilus parquet" if decoders else "parquet",
        [*names, "symbol"] if symbol else names,
        partial(_batches, file, decoders, symbol),
        file.metadata.num_rows,
    )


def _batches(
    file: pq.ParquetFile, decoders: nautilus.Decoders, symbol: str | None, table: Table, columns: Sequence[int]
) -> Iterator[Batch]:
    """Yields the columns' cells. A `symbol` from the file's metadata fills a last column, beyond the stored ones."""
    stored = file.schema_arrow.names
    names = {column: stored[column] for column in columns if column < len(stored)}
    for column in names:
        if pa.types.is_nested(kind := file.schema_arrow.types[column]):
            raise DistribError(f"{table.path}, {table.title(column)} holds {kind}. Give each level a column.")
    before = 0
    for rows in file.iter_batches(BATCH_CELLS // len(columns), columns=list(names.values())):
        cells = {column: decoders.get(name, _plain)(rows[name]) for column, name in names.items()}
        if symbol:
            cells[len(stored)] = pa.repeat(symbol, len(rows))
        yield Batch(table, cells, np.arange(before, before + len(rows)) + 1)
        before += len(rows)


def _plain(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_text = cells.type in (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.null())
    return cells.cast(pa.string()) if is_text else cells
