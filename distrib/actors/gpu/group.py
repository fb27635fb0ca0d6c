"""A group of environments that step together, with the kernels that act for them and write their pages."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from distrib.actors.gpu.chooser import Chooser, Weights
from distrib.actors.gpu.program import Program
from distrib.actors.gpu.writer import DeviceWriter
from distrib.actors.tally import Tally
from distrib.isv import at
from distrib.model.argmax import Mask
from distrib.model.network import Floats
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import Behaviour


class Group(ABC):
    def __init__(self, program: Program, weights: Weights, index: int, seed: int, tally: Tally) -> None:
        self.tally = tally
        self._program = program
        self._chooser = chooser = Chooser(program, weights, index, seed)
        self.writer = DeviceWriter(program, program.spec.by_policy(index), chooser.players)
        self._resetting = np.zeros(program.spec.envs, bool)
        self._choices = np.zeros(2)  # by Thompson sampling, and not greedy, as last reported

    @abstractmethod
    def step(self) -> None:
        """Writes a row for each environment. It waits for the device at least once."""

    def load(self, snapshot: Snapshot) -> None:
        self._chooser.load(snapshot)
        self._gamma = snapshot.isv[at.gamma]

    def take_behaviour(self) -> Behaviour:
        """Returns the sums since the last call, without `steps`."""
        sums = self._chooser.sums.fetched()
        choices = np.array([sums["thompson_actions"].sum(), sums["non_greedy_actions"].sum()])
        thompson, non_greedy = (choices - self._choices).tolist()
        self._choices = choices
        return replace(self.tally.take(), thompson_actions=thompson, non_greedy_actions=non_greedy)

    @cached_property
    def _choose(self) -> Callable[[], None]:
        """The graph that chooses every action. It is captured at the first step, when no other thread is compiling."""

        def enqueue() -> None:
            self._chooser.stage(self.writer.pages)
            self._chooser.choose(self.writer.pages)

        return self._program.device.capture(enqueue)

    def _count(self, rewards: Floats, terminated: Mask, ended: Mask, restarts: bool) -> None:
        """Notes a step. If ended episodes have `restarts` in it, their environments have written two rows."""
        valid = ~self._resetting
        self.tally.step(valid, rewards, terminated, ended, self._gamma)
        self.writer.count(valid)
        if restarts:
            self.writer.count(False, only=ended)
        else:
            self._resetting = ended.copy()
