"""A market's gates in an actor on the CPU, and the sums that their controller reads."""

from collections import defaultdict
from typing import Any

import numpy as np

from distrib.envs.batch import View
from distrib.envs.gate import Gate
from distrib.isv import Isv
from distrib.model.argmax import Mask
from distrib.model.gates import allowed_actions
from distrib.model.network import Floats, Outputs


class TradingGate(Gate):
    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)

    def allowed(self, outputs: Outputs, inputs: Floats, legal: Mask, isv: Isv) -> Mask:
        allowed = allowed_actions(outputs, inputs, legal, isv)
        self._gated = legal & ~allowed
        return allowed

    def row(self, before: View, after: View, valid: Mask) -> dict[str, Any]:
        self._sums["market_steps"] += int(np.count_nonzero(valid))
        self._sums["closed_trades"] += int(after.info["closed_trades"].sum())
        self._sums["gated_steps"] += float(self._gated[valid].sum() / self._gated.shape[1])
        return {"gated": self._gated, "labels": before.info["forecast_label"]}

    def take_sums(self) -> dict[str, float]:
        sums, self._sums = self._sums, defaultdict(float)
        return sums
