"""The process of an actor that keeps its environments on a GPU."""

import numpy as np

from distrib.actors.actor import Actor, ActorSpec
from distrib.envs.environment import Environment
from distrib.errors import NoCuda
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import Chunk


class GpuActor:
    def __init__(self, environment: Environment, spec: ActorSpec, index: int, seed: np.random.SeedSequence) -> None:
        assert environment.on_gpu
        try:
            self._actor = environment.on_gpu(spec, index, seed)
        except NoCuda:  # the learner meets the same trouble, and tells the user
            self._actor = Actor(environment, spec, index, seed)

    def rollout(self, snapshot: Snapshot, pages_per_env: int) -> Chunk:
        return self._actor.rollout(snapshot, pages_per_env)

    def close(self) -> None:
        """Does nothing: the environments hold only memory, which is freed with the process."""
