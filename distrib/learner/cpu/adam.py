"""Clipped Adam, and the target network's step."""

import math

import numpy as np

from distrib.isv import Isv, at
from distrib.learner.backend import State
from distrib.model.network import Floats, Parameters

FIRST_DECAY, SECOND_DECAY = 0.9, 0.999
EPSILON = 1e-5
COLDEST = 0.02  # the share of the learning rate that is left when the cooldown ends
# Added to the first moment, or an unused weight's moments decay into subnormal numbers, which many CPUs are slow on.
_ABOVE_SUBNORMAL = 1e-15


def adam(state: State, gradient: Floats, online: Parameters) -> None:
    """Steps `state`, whose weights `online` views, in place. A gradient that is not finite is skipped, and counted."""
    isv, counters = state.isv, state.counters
    norm = math.sqrt(gradient @ gradient)
    if not math.isfinite(norm):
        counters.skipped_updates += 1
        counters.skipped_in_a_row += 1
        return
    counters.skipped_in_a_row = 0
    first, second, weights, target = state.first_moment, state.second_moment, state.weights, state.target

    scratch = gradient * ((1 - FIRST_DECAY) * float(isv[at.gradient_clip] / max(norm, isv[at.gradient_clip])))
    scratch += _ABOVE_SUBNORMAL
    first *= FIRST_DECAY
    first += scratch
    scratch *= scratch
    scratch *= (1 - SECOND_DECAY) / (1 - FIRST_DECAY) ** 2
    second *= SECOND_DECAY
    second += scratch

    root_correction = math.sqrt(1 - SECOND_DECAY**counters.updates)
    np.sqrt(second, out=scratch)
    scratch += EPSILON * root_correction
    np.divide(first, scratch, out=scratch)
    rate = step_size(isv, counters.updates)
    for matrix in online.matrices:
        matrix *= 1 - rate * float(isv[at.weight_decay])
    scratch *= rate * root_correction / (1 - FIRST_DECAY**counters.updates)
    weights -= scratch

    np.subtract(weights, target, out=scratch)
    scratch *= isv[at.tau]
    target += scratch


def step_size(isv: Isv, update: int) -> float:
    """Adam's step size. It shrinks as the run ends: large steps learn fast, but leave the greedy policy jittering."""
    rate, planned, share = (float(isv[slot]) for slot in (at.learning_rate, at.planned_updates, at.cooldown))
    left = planned - (update + float(isv[at.update_offset]))
    return rate * min(max(left / (planned * share), COLDEST), 1) if planned * share > 0 else rate
