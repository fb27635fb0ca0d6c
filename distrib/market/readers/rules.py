"""Reading files for a run that was trained by earlier rules.

Its spans and its network's inputs come from the books as they were read then, so it keeps those rules. The files are
also read by the present ones, to warn of what the earlier ones got wrong.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from distrib.errors import DistribError
from distrib.market.books import Books
from distrib.market.readers.options import PRESENT_RULES, ReadOptions
from distrib.market.readers.series import Loaded, read_series


@dataclass(frozen=True)
class _Outline:
    """Enough to say how two readings differ, without holding both."""

    fingerprint: str
    counts: dict[str, int]

    @staticmethod
    def of(books: Books) -> "_Outline":
        counts = {
            "rows": len(books),
            "levels with sizes": books.levels * books.has_sizes,
            "rows that are not traded on": int((~books.tradable()).sum()),
            "rolls to another contract": len(books.rolls()),
        }
        return _Outline(books.fingerprint(), counts)


def read_books(paths: Sequence[Path], options: ReadOptions) -> Loaded:
    """Reads files and folders as one series of books."""
    if not options.by_first_rules:
        return read_series(paths, options)
    present_options = replace(options, rules=PRESENT_RULES)
    present: _Outline | str
    try:
        present = _Outline.of(read_series(paths, present_options).books)
    except DistribError as error:
        present = str(error)
    try:
        loaded = read_series(paths, options)
    except DistribError:  # these are other files than the run's own, in a form that only the present rules read
        return read_series(paths, present_options)
    if not (difference := _difference(_Outline.of(loaded.books), present)):
        return loaded
    warning = (
        "Warning: this run reads files by the rules of the release that trained it, and they misread these. Its "
        f"results may be wrong, so train a new run. {difference}"
    )
    return replace(loaded, notes=(warning, *loaded.notes), misread=warning)


def _difference(earlier: _Outline, present: _Outline | str) -> str | None:
    if isinstance(present, str):
        return f"A new run would stop with: {present}"
    if present == earlier:
        return None
    changed = [
        f"{name}: {count:,}, not {earlier.counts[name]:,}"
        for name, count in present.counts.items()
        if count != earlier.counts[name]
    ]
    return f"A new run would find {'; '.join(changed) or 'other times or prices'}."
