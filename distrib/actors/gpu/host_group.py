"""Environments that step on the host. Their observations are uploaded once, and their actions are read back."""

import numpy as np

from distrib.actors.gpu import source
from distrib.actors.gpu.chooser import Weights
from distrib.actors.gpu.group import Group
from distrib.actors.gpu.program import Program
from distrib.actors.tally import Tally
from distrib.envs.batch import Batch, Threaded
from distrib.envs.stepper import Sight, Stepper
from distrib.model.actions import Columns


class HostGroup(Group):
    """If the batch has threads of its own, it is left stepping, so that it works while the actor does other things."""

    def __init__(self, program: Program, weights: Weights, index: int, seed: int, batch: Batch, env_seed: int) -> None:
        super().__init__(program, weights, index, seed, Tally(batch.count, batch.measures))
        self._threaded = batch if isinstance(batch, Threaded) else None
        self._stepper = Stepper(batch, program.spec.spaces, env_seed)
        self._under_way: Columns | None = None
        self._send(self._stepper.now)
        self.writer.record(source.FIRST)

    def step(self) -> None:
        if self._threaded is None:
            self._finish(self._chosen())
            return
        if self._under_way is not None:
            self._finish(self._under_way)
        self._under_way = self._chosen()
        self._threaded.send(self._program.spec.spaces.action_space.decoded(self._under_way))

    def _chosen(self) -> Columns:
        self._choose()
        shape = self._program.spec.network.choices.shape
        return self._chooser.columns.fetched().astype(np.intp).reshape(-1, *shape)

    def _finish(self, columns: Columns) -> None:
        stepper, writer = self._stepper, self.writer
        step = stepper.step(columns)
        has_restarted = stepper.now is not stepper.led_to
        outcomes = writer.outcomes.host
        outcomes["reward"] = step.rewards
        outcomes["terminated"] = step.terminated
        outcomes["ended"] = ended = step.ended
        writer.outcomes.send()
        self._send(stepper.led_to, *[stepper.now] * has_restarted)
        writer.record(source.STEP)
        if has_restarted:
            writer.record(source.RESTART)
        self._count(step.rewards, step.terminated, ended, has_restarted)

    def _send(self, *sights: Sight) -> None:
        for half, sight in zip(self.writer.sights.host.reshape(2, -1), sights, strict=False):
            half["inputs"] = sight.inputs
            half["legal"] = sight.legal
        self.writer.sights.send(len(sights) * self._program.spec.envs)
