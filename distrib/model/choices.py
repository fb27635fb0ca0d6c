"""The value head's columns, grouped into dimensions. An action is one column of each dimension."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Choices:
    """Whatever chooses among the columns of a row chooses in each dimension, once `split` has made those rows."""

    counts: tuple[int, ...]  # the columns of each dimension

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one action."""
        return (len(self),) if len(self) > 1 else ()

    @cached_property
    def size(self) -> int:
        return sum(self.counts)

    @cached_property
    def widest(self) -> int:
        return max(self.counts)

    @cached_property
    def firsts(self) -> NDArray[np.intp]:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def dimension_of(self) -> NDArray[np.intp]:
        """For each column, its dimension."""
        return np.repeat(np.arange(len(self)), self.counts)

    @cached_property
    def place_of(self) -> NDArray[np.intp]:
        """For each column, its place in its dimension."""
        return np.arange(self.size) - self.firsts[self.dimension_of]

    def split(self, values: NDArray[Any]) -> NDArray[Any]:
        """[rows, size] -> [rows × dimensions, widest]. Padding is 0, and so is not legal in a mask."""
        if self.size < len(self) * self.widest:
            padded = np.zeros((len(values), len(self), self.widest), values.dtype)
            padded[:, self.dimension_of, self.place_of] = values
            values = padded
        return values.reshape(-1, self.widest)

    def merge(self, values: NDArray[Any]) -> NDArray[Any]:
        """Undoes `split`."""
        if self.size == len(self) * self.widest:
            return values.reshape(-1, self.size)
        return values.reshape(-1, len(self), self.widest)[:, self.dimension_of, self.place_of]

    def columns(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        """A place in each row that `split` made -> actions [rows, *shape], as columns."""
        return places.reshape(-1, len(self)) + self.firsts if self.shape else places

    def each(self, values: NDArray[Any]) -> NDArray[Any]:
        """A value for each row -> the same for each row that `split` makes."""
        return np.repeat(values, len(self), axis=0) if self.shape else values

    def mean(self, values: NDArray[Any]) -> NDArray[Any]:
        """Values for each row that `split` made -> their mean over each row's dimensions."""
        return values.reshape(-1, len(self), *values.shape[1:]).mean(axis=1) if self.shape else values
