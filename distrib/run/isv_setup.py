"""Writing a run's sizes and its user's settings into the ISV.

Each slot is worked out from the plan alone, never from its own last value, so doing it again changes nothing.
"""

import math

import numpy as np

from distrib import isv
from distrib.isv import Isv, at
from distrib.model.network import Network
from distrib.run.plan import Plan

_INPUTS_AT_FULL_RATE = 128


def isv_for(plan: Plan, values: Isv) -> Isv:
    """A copy of `values` with the slots that depend on the run's sizes, and then with the user's settings."""
    values, settings, changes = values.copy(), plan.settings, plan.settings.isv_changes()
    page = settings.page_steps
    shortest = changes.get("rollout_steps_min", min(page, changes.get("rollout_steps_max", page)))
    values[at.chunks_in_flight] = plan.chunks_in_flight
    values[at.rollout_steps_min] = shortest
    values[at.rollout_steps_max] = max(shortest, plan.longest_rollout)
    values[at.planned_updates] = _updates_paid_by(settings.steps, plan)
    if values[at.update_step] == 0:
        values[at.learning_rate] = _default_learning_rate(plan.actor.network)
        values[at.rollout_steps] = shortest
    else:
        changes = {name: value for name, value in changes.items() if not name.endswith("_start")}
    return isv.changed(values, changes)


def isv_at_start(plan: Plan, values: Isv, steps: int, updates: int) -> Isv:
    """`isv_for`, for a learner that starts after so many steps and updates.

    The step size follows the share of the budget that is spent, and the device counts that in updates. A resume can
    change what a step pays for, so the offset restates the updates so far at the present price.
    """
    values = isv_for(plan, values)
    values[at.update_offset] = math.floor(_updates_paid_by(steps, plan)) - updates
    return values


def _updates_paid_by(steps: int, plan: Plan) -> float:
    settings = plan.settings
    return max(steps - settings.learning_starts, 0) * settings.replay_ratio / settings.batch


def _default_learning_rate(network: Network) -> np.float32:
    """Adam moves every weight by about the same amount, so a unit with more inputs moves further."""
    widest = max(shape[0] for shape in network.shapes.values() if len(shape) == 2)
    return np.float32(isv.BY_NAME["learning_rate"].default) * min(1, math.sqrt(_INPUTS_AT_FULL_RATE / widest))
