"""A file's bytes, whichever way it is compressed."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from distrib.errors import DistribError
from distrib.market.readers.table import NoRows

SUFFIXES = (".gz", ".zst", ".zstd", ".zip")
_CODECS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",  # with nothing in it
}


def compression(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(4)
    return next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    if (codec := compression(path)) != "zip":
        with pa.input_stream(str(path), compression=codec) as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        # HistData puts a report beside its CSV.
        tables = [name for name in names if name.lower().endswith(".csv")] or names
        if not tables:
            raise NoRows(f"{path} is empty.")
        if len(tables) > 1:
            raise DistribError(f"{path} is an archive or workbook of {len(names)} files. Give one table a file.")
        try:
            member = archive.open(tables[0])
        except RuntimeError as error:  # encrypted, or packed by a method that Python lacks
            raise DistribError(f"Cannot read {path}: {error}. Unpack it first.") from None
        with member:
            yield member


@contextmanager
def failures_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise DistribError(f"Cannot read {path}: {reason.rstrip('.')}.") from None
