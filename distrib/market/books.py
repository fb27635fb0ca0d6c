"""Order books through time: what every reader returns, and what the simulator trades on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np
from numpy.typing import NDArray

_BY_LEVEL = ("bid_prices", "ask_prices", "bid_sizes", "ask_sizes")


@dataclass(frozen=True)
class Books:
    """A series of order books.

    Levels go from the best outwards. An empty level has price NaN and size 0, and so do all beyond it.
    """

    times: NDArray[np.int64]  # [rows], nanoseconds since 1970 UTC; never decreasing
    bid_prices: NDArray[np.float64]  # [rows, levels]
    ask_prices: NDArray[np.float64]
    bid_sizes: NDArray[np.float64]  # if the data has no sizes: one level, of infinite size
    ask_sizes: NDArray[np.float64]
    halted: NDArray[np.bool_]  # [rows]
    # [rows, columns], the file's columns that the user named. NaN only before a column's first value.
    features: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 0)))
    # [rows], a code that changes where a continuous future rolls to another contract. Left out, it never changes.
    contracts: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))

    def __post_init__(self) -> None:
        if not self.features.shape[1]:
            object.__setattr__(self, "features", np.empty((len(self), 0)))
        if len(self.contracts) != len(self) and not self.contracts.any():
            object.__setattr__(self, "contracts", np.zeros(len(self), np.uint32))

    def __len__(self) -> int:
        return len(self.times)

    @property
    def levels(self) -> int:
        return self.bid_prices.shape[1]

    @property
    def has_sizes(self) -> bool:
        return not (np.isinf(self.bid_sizes[:, 0]).any() or np.isinf(self.ask_sizes[:, 0]).any())

    def mids(self, rows: slice | NDArray[np.intp] = slice(None)) -> NDArray[np.float64]:
        return (self.bid_prices[rows, 0] + self.ask_prices[rows, 0]) / 2

    def tradable(self) -> NDArray[np.bool_]:
        """Marks the rows where the best bid is below the best ask, trading is not halted, and no feature is NaN."""
        return (self.bid_prices[:, 0] < self.ask_prices[:, 0]) & ~self.halted & ~np.isnan(self.features).any(axis=1)

    def rolls(self) -> NDArray[np.intp]:
        """The first row of each contract after the first."""
        return np.flatnonzero(np.diff(self.contracts)) + 1

    def rows(self, span: slice | NDArray[np.intp]) -> "Books":
        return replace(self, **{field.name: getattr(self, field.name)[span] for field in fields(self)})

    @staticmethod
    def joined(parts: "Sequence[Books]") -> "Books":
        """One after another. All have as many levels."""
        return Books(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Books)))

    def best_levels(self, levels: int) -> "Books":
        return replace(self, **{name: getattr(self, name)[:, :levels] for name in _BY_LEVEL})

    def fingerprint(self) -> str:
        """A hash of the times, the best level, the halts, and any features and rolls. Runs store it."""
        digest = hashlib.sha256()
        best = (getattr(self, name)[:, 0] for name in _BY_LEVEL)
        for values in (self.times, *best, self.halted, self.features, self.rolls()):
            digest.update(np.nan_to_num(values).tobytes())
        return digest.hexdigest()
