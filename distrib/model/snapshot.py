"""What the learner hands to the actors and the evaluator."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrib.isv import Isv
from distrib.model.scales import UNSCALED, Scales


@dataclass(frozen=True)
class Snapshot:
    weights: NDArray[np.float32]  # the online network, flat
    isv: Isv
    scales: Scales = UNSCALED

    @property
    def weights_sha256(self) -> str:
        return hashlib.sha256(self.weights.tobytes()).hexdigest()
