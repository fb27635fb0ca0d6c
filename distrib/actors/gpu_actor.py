"""The process of an actor that keeps its environments on a GPU."""

from dataclasses import replace

import numpy as np

from distrib.actors.actor import Actor, ActorSpec
from distrib.envs.environment import Environment
from distrib.episodes import Episodes
from distrib.errors import NoCuda
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import Chunk, Pages


class GpuActor:
    def __init__(self, environment: Environment, spec: ActorSpec, index: int, seed: np.random.SeedSequence) -> None:
        assert environment.on_gpu
        self._returns = np.zeros(spec.envs)  # of the episodes under way
        self._lengths = np.zeros(spec.envs, np.int64)
        try:
            self._actor = environment.on_gpu(spec, index, seed)
        except NoCuda:  # the learner meets the same trouble, and tells the user
            self._actor = Actor(environment, spec, index, seed)

    def rollout(self, snapshot: Snapshot, pages_per_env: int) -> Chunk:
        chunk: Chunk = self._actor.rollout(snapshot, pages_per_env)
        return chunk if isinstance(self._actor, Actor) else replace(chunk, episodes=self._episodes_in(chunk.pages))

    def close(self) -> None:
        """Does nothing: the environments hold only memory, which is freed with the process."""

    def _episodes_in(self, pages: Pages) -> Episodes:
        """Reads the episodes off the pages, as the device keeps only their sums. All of them end by terminating."""
        envs = len(self._returns)
        valid, rewards, terminated = (
            pages[name].reshape(len(pages) // envs, envs, -1).transpose(0, 2, 1).reshape(-1, envs)  # [steps, envs]
            for name in ("valid", "rewards", "terminated")
        )
        found = []
        for steps, counts, paid, ended in zip(
            valid.sum(axis=1).cumsum(), valid, rewards, terminated & valid, strict=True
        ):
            self._returns += paid * counts
            self._lengths += counts
            if ended.any():
                found.append(Episodes(np.full(ended.sum(), steps), self._returns[ended], self._lengths[ended]))
                self._returns[ended] = self._lengths[ended] = 0
        return Episodes.joined(found)
