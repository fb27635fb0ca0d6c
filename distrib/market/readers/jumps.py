"""Telling from the prices alone that the rows of several instruments are mixed.

The mid of one instrument wanders: n jumps take it about √n jumps away. The mid of a mixture jumps back and forth
between the same prices, and an agent would book each return as profit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrib.market.books import Books
from distrib.market.readers.book_file import time_text

_FEWEST_SPREADS = 4  # in a jump
_FEWEST_JUMPS, _GROUP_JUMPS = 16, 128
# A group's range, over the root of the sum of its squared jumps. That is about 1.5 for a random walk, and for two
# instruments 1/√n.
_NARROW = 0.4
_NARROW_SHARE = 0.1  # of the groups
_STEP_ROWS = 1 << 16  # looked at together, to bound the memory


@dataclass(frozen=True)
class Jump:
    time: int
    before: float
    after: float

    def warning(self, unused_columns: Sequence[str]) -> str:
        unused = f" (not used now: {', '.join(unused_columns)})" * bool(unused_columns)
        return (
            f"The mid keeps jumping many spreads and back, as from {self.before:.10g} to {self.after:.10g} at "
            f"{time_text(self.time)}. These are probably several instruments, or bad quotes. Name the column that "
            f"tells them apart with --column symbol=NAME{unused}, and choose one with --symbol. If the jumps are real, "
            "pass --one-instrument."
        )


def there_and_back(books: Books) -> Jump | None:
    """One of the mid's jumps, if it keeps jumping many spreads and back."""
    rows = np.flatnonzero(books.tradable())
    in_spreads = np.zeros(len(rows))
    for start in range(0, len(rows), _STEP_ROWS):
        some = rows[start : start + _STEP_ROWS + 1]
        spreads = books.ask_prices[some, 0] - books.bid_prices[some, 0]
        moves = abs(np.diff(books.mids(some))) * (np.diff(books.contracts[some]) == 0)
        in_spreads[start : start + len(moves)] = moves / np.maximum(spreads[:-1], spreads[1:])
    # Larger and larger jumps are tried alone, so that an instrument's own do not hide the few to another.
    least = _FEWEST_SPREADS
    while len(jumps := np.flatnonzero(in_spreads > least)) >= _FEWEST_JUMPS:
        before, after = books.mids(rows[jumps]), books.mids(rows[jumps + 1])
        moves = after - before
        groups = np.array_split(np.arange(len(jumps)), max(len(jumps) // _GROUP_JUMPS, 1))
        narrow = [group for group in groups if _is_narrow(moves[group])]
        if len(narrow) >= _NARROW_SHARE * len(groups):
            at = narrow[0][abs(moves[narrow[0]]).argmax()]
            return Jump(books.times.item(rows[jumps[at] + 1]), before.item(at), after.item(at))
        least *= 4
    return None


def _is_narrow(moves: NDArray[np.float64]) -> bool:
    return bool(np.ptp(np.append(0, moves.cumsum())) < _NARROW * np.sqrt((moves**2).sum()))
