"""Random actions, each held for a while, so that no seed misses a sparse goal for ever."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from distrib.isv import Isv, at
from distrib.model.acting import Actions, pick
from distrib.model.argmax import Mask
from distrib.model.network import Floats

LADDER_SPAN = 7  # the last environment's ε is the first's to the power of 1 + this


class Wandering:
    """Replaces some actions with random ones, each held for at least n steps with a chance of 1/n.

    Single random steps undo each other, while long holds travel.
    """

    def __init__(self, rungs: Floats) -> None:
        """rungs [envs]: each environment's place among all of the run's, from 0 to 1."""
        self._rungs = rungs
        self._held, self._steps_left = np.zeros((2, len(rungs)), np.intp)

    def over(self, actions: Actions, legal: Mask, ended: Mask, isv: Isv, rng: np.random.Generator) -> Actions:
        """Returns `actions`, with some replaced by held random ones.

        A hold stops with its episode, or when its action is no longer legal.
        """
        going_on = (self._steps_left > 1) & ~ended & legal[np.arange(len(legal)), self._held]
        self._steps_left = (self._steps_left - 1) * going_on
        starting = np.flatnonzero(~going_on & (rng.random(len(actions)) < start_chances(self._rungs, isv)))
        if len(starting):
            self._held[starting] = pick(rng.random((len(starting), legal.shape[1])), legal[starting])
            self._steps_left[starting] = np.minimum(1 / (1 - rng.random(len(starting))), isv[at.random_hold])
        return np.where(self._steps_left > 0, self._held, actions)


def start_chances(rungs: Floats, isv: Isv) -> NDArray[np.floating] | float:
    """The chances of starting a hold that give each environment its share of random steps, if none is cut short."""
    share = isv[at.random_share]
    longest = int(isv[at.random_hold])
    if isv[at.random_ladder] > 0:
        share = np.maximum(share, isv[at.random_ladder] ** (1 + LADDER_SPAN * rungs))
    return share / (share + (1 - share) * _mean_hold(longest))


@cache
def _mean_hold(longest: int) -> float:
    return sum(1 / steps for steps in range(1, longest + 1))
