"""Cutting each environment's stream of steps into pages."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.model.argmax import Mask
from distrib.replay.pages import PageFormat, Pages, joined, selected


class PageWriter:
    """Keeps an open page for each environment.

    The pages fill at one pace, unless some environments are given rows that others are not.
    """

    def __init__(self, page_format: PageFormat, by_policy: Mask, observations: NDArray[Any], legal: Mask) -> None:
        self._format = page_format
        self._open = page_format.blank(len(by_policy))
        self._open["by_policy"] = by_policy
        self._everyone = np.arange(len(by_policy))
        self._rows, self._ages = np.zeros((2, len(by_policy)), np.intp)  # rows in the open page; steps since a reset
        self._full: deque[Pages] = deque()
        self.full_pages = 0
        self._put(self._everyone, observations, legal)

    def add(self, row: Mapping[str, Any], observations: NDArray[Any], legal: Mask, only: Mask | None = None) -> None:
        """Appends a row, given by field, to each environment's page, with the observation that it led to.

        A row that is not valid leads to a new episode.
        """
        envs = self._everyone
        if only is not None:
            envs, observations, legal = envs[only], observations[only], legal[only]
            row = {name: values[only] for name, values in row.items()}
        rows = self._rows[envs]
        for name, values in row.items():
            self._open[name][envs, rows] = values
        self._rows[envs] = rows + 1
        self._ages[envs] = (self._ages[envs] + 1) * row["valid"]
        self._put(envs, observations, legal)
        if (is_full := rows + 1 == self._format.steps).any():
            self._full.append(selected(self._open, envs[is_full]))
            self.full_pages += len(self._full[-1])
            self._rows[envs[is_full]] = 0
            self._put(envs[is_full], observations[is_full], legal[is_full])

    def take(self, count: int) -> Pages:
        """Removes and returns the oldest `count` full pages."""
        pages = joined(*self._full)
        self._full = deque([pages[count:].copy()])
        self.full_pages -= count
        return pages[:count]

    def _put(self, envs: NDArray[np.intp], observations: NDArray[Any], legal: Mask) -> None:
        rows = self._rows[envs]
        self._open["legal"][envs, rows] = legal
        self._format.put_observations(self._open, envs, rows, observations, self._ages[envs])
