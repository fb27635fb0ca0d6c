"""A batch of environments in the network's terms: it takes the head's columns, and shows inputs and legal columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.envs.batch import Batch, Step, View
from distrib.model.actions import Columns
from distrib.model.argmax import Mask
from distrib.model.memory import traces_of
from distrib.model.spaces import Spaces


@dataclass(frozen=True)
class Sight:
    view: View
    inputs: NDArray[Any]  # of the watched environments, with any traces, and not yet scaled
    legal: Mask


class Stepper:
    def __init__(self, batch: Batch, spaces: Spaces, seed: int, watched: int | None = None) -> None:
        """Resets the batch. Inputs are worked out for the first `watched` environments, or else for all."""
        self._batch = batch
        self._watched = watched or batch.count
        self._spaces = spaces
        self._traces = traces_of(spaces)
        self.resetting = np.zeros(batch.count, bool)  # their next step only starts a new episode
        if self._traces:
            self._state = self._traces.blank(self._watched)
            self._inputs = np.zeros((self._watched, self._traces.seen.width), np.float32)
        self.now = self._sight(batch.reset(seed), ~self.resetting, ~self.resetting)  # what to act on
        self.led_to = self.now  # by the latest step; for an episode that has ended, its last observation

    def step(self, columns: Columns, wanted: Mask | None = None) -> Step:
        step = self._batch.step(self._spaces.action_space.decoded(columns), wanted)
        if self._traces:
            self._traces.note_actions(self._state, columns[: self._watched])
        self.now = self.led_to = self._sight(step.view, wanted, self.resetting)
        if step.restart is None:
            self.resetting = step.ended if wanted is None else np.where(wanted, step.ended, self.resetting)
        elif step.restart is not step.view:
            self.now = self._sight(step.restart, step.ended, step.ended)
        return step

    def _sight(self, view: View, moved: Mask | None, begins: Mask) -> Sight:
        """`moved` marks the environments that show something new, and `begins` those that begin an episode."""
        inputs = view.encoded(self._spaces, self._watched)
        if self._traces:
            rows = slice(None) if moved is None else moved[: self._watched]
            self._state[begins[: self._watched]] = 0
            self._inputs = self._inputs.copy()
            self._inputs[rows], self._state[rows] = self._traces.observe(self._state[rows], inputs[rows])
            inputs = self._inputs
        return Sight(view, inputs, view.legal(self._spaces))
