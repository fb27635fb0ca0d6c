"""Order books through time: what every reader returns, and what the simulator trades on."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray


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

    def __len__(self) -> int:
        return len(self.times)

    @property
    def levels(self) -> int:
        return self.bid_prices.shape[1]

    @property
    def has_sizes(self) -> bool:
        return not (np.isinf(self.bid_sizes[:, 0]).any() or np.isinf(self.ask_sizes[:, 0]).any())

    def tradable(self) -> NDArray[np.bool_]:
        """Marks the rows where both sides are there, they neither cross nor lock, and trading is not halted."""
        return (self.bid_prices[:, 0] < self.ask_prices[:, 0]) & ~self.halted

    def rows(self, span: slice) -> "Books":
        return replace(self, **{field.name: getattr(self, field.name)[span] for field in fields(self)})
