"""The returns and lengths of one policy's episodes, and their statistics."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

# A thorough evaluation ends once its standard error is this share of the gap from its mean to random play's.
PRECISION = 0.05


@dataclass(frozen=True)
class Evaluation:
    mean_return: float
    standard_error: float | None  # of that mean; one episode gives none
    std_return: float
    min_return: float
    max_return: float
    mean_length: float
    episodes: int
    capped_episodes: int  # cut off at max_steps before the environment ended them
    max_steps: int

    @property
    def cap_notice(self) -> str | None:
        if not self.capped_episodes:
            return None
        return (
            f"{self.capped_episodes} of {self.episodes} evaluation episodes were stopped at the cap of "
            f"{self.max_steps:,} steps (the setting eval_max_steps)."
        )

    def sure_gap_to(self, other: Self) -> float:
        """The distance between the two means, less two standard errors of it."""
        noise = math.hypot(self.standard_error or 0, other.standard_error or 0)
        return max(abs(self.mean_return - other.mean_return) - 2 * noise, 0)

    def is_precise_beside(self, random_play: Self) -> bool:
        return self.standard_error is not None and self.standard_error <= PRECISION * self.sure_gap_to(random_play)


@dataclass(frozen=True)
class Episodes:
    returns: NDArray[np.float64]
    lengths: NDArray[np.intp]
    capped: NDArray[np.bool_]

    @staticmethod
    def zeros(count: int) -> "Episodes":
        return Episodes(np.zeros(count), np.zeros(count, np.intp), np.zeros(count, bool))

    def __len__(self) -> int:
        return len(self.returns)

    def __add__(self, later: Self) -> "Episodes":
        return Episodes(
            np.append(self.returns, later.returns),
            np.append(self.lengths, later.lengths),
            np.append(self.capped, later.capped),
        )

    def first(self, count: int) -> "Episodes":
        return Episodes(self.returns[:count], self.lengths[:count], self.capped[:count])

    def summed_up(self, max_steps: int) -> Evaluation:
        returns = self.returns
        spread = float((returns - returns[0]).std())  # exactly 0 if all are equal
        return Evaluation(
            mean_return=float(returns.mean()),
            standard_error=spread / math.sqrt(len(self) - 1) if len(self) > 1 else None,
            std_return=spread,
            min_return=float(returns.min()),
            max_return=float(returns.max()),
            mean_length=float(self.lengths.mean()),
            episodes=len(self),
            capped_episodes=int(self.capped.sum()),
            max_steps=max_steps,
        )
