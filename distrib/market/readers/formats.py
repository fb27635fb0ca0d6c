"""Tells a file's format from its first bytes, or from its name if it is LOBSTER's."""

from dataclasses import replace
from pathlib import Path

from distrib.errors import DistribError
from distrib.market.readers import checks, dbn, delimited, limits, lobster, parquet, streams, tables
from distrib.market.readers.book_file import BookFile
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.table import Table


def read_file(path: Path, options: ReadOptions) -> BookFile:
    """The books of one file or LOBSTER pair, in the order in which they are stored."""
    with streams.failures_named(path):
        limits.check_file(path)
        if not path.is_file():
            raise DistribError(f"{path} is not a file.")
        pair = lobster.pair(path)
        file = lobster.read(*pair, options) if pair else tables.read(_table(path, options), options)
    if not options.by_first_rules:
        checks.refuse_misreads(file, options)
    return replace(file, notes=(*file.notes, *checks.doubts(file)))


def _table(path: Path, options: ReadOptions) -> Table:
    with streams.opened(path) as stream:
        magic = stream.read(4)
    if magic == b"PAR1":
        return parquet.open_table(path, options)
    if magic[:3] == b"DBN" and magic[3:] < b" ":  # a version, and not the start of a word
        return dbn.open_table(path)
    return delimited.open_table(path, options)
