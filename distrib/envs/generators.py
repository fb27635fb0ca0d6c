"""The global generators of `numpy.random` and `random`, from which many environments draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


class GlobalGenerators:
    """One owner's seeded state of both global generators, in place only while that owner steps its environments."""

    def __init__(self, seed: int) -> None:
        self._states = np.random.RandomState(seed % 2**32).get_state(), random.Random(seed).getstate()

    @contextmanager
    def installed(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        numpy_state, python_state = self._states
        self._states = np.random.get_state(), random.getstate()  # noqa: NPY002
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)
