"""How much data is too much."""

import os
from pathlib import Path

from distrib.errors import DistribError

GB = 10**9
LARGEST = 64 * GB  # the most bytes in one file on disk, and in the arrays of all files together


def check_file(path: Path) -> None:
    if (size := path.stat().st_size) > LARGEST:
        raise DistribError(f"{path} is {size / GB:,.0f} GB, and the limit is {LARGEST / GB:g} GB. Split it.")


def most_books(levels: int) -> int:
    return _allowed_bytes() // _book_bytes(levels)


def check_books(path: Path, rows: int, levels: int) -> None:
    needed, allowed = rows * _book_bytes(levels), _allowed_bytes()
    if needed > allowed:
        raise DistribError(
            f"{path} is too much data: {rows:,} books of depth {levels} need {needed / GB:.1f} GB, and "
            f"the limit is {allowed / GB:.1f} GB ({LARGEST / GB:g} GB, or half the memory). "
            "Give fewer days, or fewer levels with --levels."
        )


def _book_bytes(levels: int) -> int:
    return 32 * levels + 13  # four float64 a level, a time, a flag and a contract


def _allowed_bytes() -> int:
    """Half the memory at most, since joining files holds the books twice for a moment."""
    return min(LARGEST, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)
