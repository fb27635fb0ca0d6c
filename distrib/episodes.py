"""Some finished episodes, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

MOST_MEASURES = 32
GATHERED_MEASURES = MOST_MEASURES + 1  # one too many shows that the limit was passed

Measures = dict[str, NDArray[np.float64]]  # a value for each of some episodes; NaN where one gave none


@dataclass(frozen=True, eq=False)
class Episodes:
    steps: NDArray[np.int64]  # of all environments together, when each ended
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    measures: Measures = field(default_factory=dict)  # the numbers in their last `info`

    def __len__(self) -> int:
        return len(self.returns)

    def __getitem__(self, which: slice | NDArray[Any]) -> Self:
        measures = {key: values[which] for key, values in self.measures.items()}
        return type(self)(self.steps[which], self.returns[which], self.lengths[which], measures)

    def later_by(self, steps: int) -> Self:
        return replace(self, steps=self.steps + steps)

    def mean_measures(self) -> dict[str, float]:
        """The mean of each measure, over the episodes that gave it."""
        given = {key: values[~np.isnan(values)] for key, values in islice(self.measures.items(), MOST_MEASURES)}
        return {key: float(values.mean()) for key, values in given.items() if len(values)}

    @staticmethod
    def joined(parts: "Sequence[Episodes]") -> "Episodes":
        if len(parts) < 2:
            return parts[0] if parts else NO_EPISODES
        keys = islice(dict.fromkeys(key for part in parts for key in part.measures), GATHERED_MEASURES)
        return Episodes(
            np.concatenate([part.steps for part in parts]),
            np.concatenate([part.returns for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            {key: np.concatenate([part.measure(key) for part in parts]) for key in keys},
        )

    def measure(self, key: str) -> NDArray[np.float64]:
        return self.measures[key] if key in self.measures else np.full(len(self), np.nan)


NO_EPISODES = Episodes(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64))
