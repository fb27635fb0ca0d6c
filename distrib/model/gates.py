"""The two gates of a trading policy. They mask actions that would add exposure, and never any other."""

import numpy as np

from distrib.isv import Isv, at
from distrib.model.argmax import Mask, softmax
from distrib.model.network import Floats, Outputs

# The forecast head's bins of the price's coming move, in units of the cost of a round trip.
FORECAST_EDGES = np.array([-3, -1, -1 / 3, 1 / 3, 1, 3])
FORECAST_BINS = len(FORECAST_EDGES) + 1
FALLS, RISES = (
    np.append(FORECAST_EDGES <= -1, False),
    np.append(False, FORECAST_EDGES >= 1),
)  # the bins in which the price falls, or rises, by more than the cost

POSITION_INPUT = 0  # the input that holds the position, in units and unscaled


def targets(actions: int) -> Floats:
    """The position, in units, that each action asks for."""
    return np.arange(actions, dtype=np.float32) - actions // 2


def gates_are_open(isv: Isv) -> bool:
    return int(isv[at.update_step]) < int(isv[at.gate_warmup])


def allowed_actions(outputs: Outputs, inputs: Floats, legal: Mask, isv: Isv) -> Mask:
    """`legal`, less the actions that add exposure on a side whose gates are shut. Both gates read ungated heads."""
    if gates_are_open(isv):
        return legal
    wanted = targets(legal.shape[1])
    position = inputs[:, POSITION_INPUT, None]
    pi, forecast = softmax(np.where(legal, outputs.policy_logits, -np.inf)), softmax(outputs.forecast_logits)
    allowed = legal.copy()
    for side, moves, threshold in ((1, RISES, isv[at.gate_long]), (-1, FALLS, isv[at.gate_short])):
        confident = pi[:, side * wanted > 0].sum(axis=1) >= isv[at.gate_threshold]
        worthwhile = forecast[:, moves].sum(axis=1) >= threshold
        allowed &= (side * wanted <= np.maximum(side * position, 0)) | (confident & worthwhile)[:, None]
    return allowed
