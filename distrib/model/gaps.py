"""Advantage learning (Bellemare et al., 2016): each action's target loses a share of its gap to the best action.

That widens small gaps until they stand clear of the noise, and leaves the best action's value alone. A penalty can be
worked out again from the learned values, so whatever shows values to a user adds it back.
"""

import numpy as np

from distrib.isv import Isv, at
from distrib.model.argmax import Mask
from distrib.model.network import Floats


def penalty_share(isv: Isv) -> np.float32:
    """The share of an action's gap that its target loses, which rises from nothing over the warm-up.

    The first gaps only tell which actions were tried, and a penalty would lock those in.
    """
    return np.float32(isv[at.gap_widening] * min((isv[at.update_step] + 1) / isv[at.gap_warmup], 1))


def widest_gap(isv: Isv) -> np.float32:
    """The widest gap that a penalty counts. Wider ones are clear already, and a large penalty is slow to unlearn."""
    return np.float32(isv[at.gap_limit] * (isv[at.v_max] - isv[at.v_min]))


def gaps_to_best(values: Floats, legal: Mask) -> Floats:
    return np.where(legal, values, -np.inf).max(axis=1, keepdims=True) - values


def gap_penalties(gaps: Floats, isv: Isv) -> Floats:
    """What gap widening takes off the targets of actions with these gaps, in scaled reward."""
    return penalty_share(isv) * gaps.clip(0, widest_gap(isv))
