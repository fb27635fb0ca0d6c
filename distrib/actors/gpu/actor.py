"""An actor that acts on a GPU, for any environment. Its pages stay on the device."""

import math
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from distrib.actors.actor import ActorSpec
from distrib.actors.gpu.chooser import Weights
from distrib.actors.gpu.device_group import DeviceGroup, can_stay_on_device
from distrib.actors.gpu.group import Group
from distrib.actors.gpu.host_group import HostGroup
from distrib.actors.gpu.program import Program
from distrib.actors.gpu.source import source
from distrib.envs.batch import THREADED_GROUPS
from distrib.envs.environment import Environment
from distrib.envs.generators import GlobalGenerators
from distrib.envs.vectors import Vector
from distrib.episodes import Episodes
from distrib.learner.cuda.device_pages import PageBuffer
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import Behaviour, DeviceChunk

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device


class GpuActor:
    """Environments with threads of their own are split into groups: the others step while the GPU acts for one."""

    def __init__(
        self, environment: Environment, device: "Device", spec: ActorSpec, index: int, seed: np.random.SeedSequence
    ) -> None:
        self._envs = spec.envs
        groups = math.gcd(spec.envs, THREADED_GROUPS) if environment.make_threaded else 1
        envs = spec.envs // groups
        self._program = program = Program(device, replace(spec, envs=envs, actors=spec.actors * groups), source)
        self._weights = Weights(program)
        self._chunk = PageBuffer(device, spec.page_format)
        rng = np.random.default_rng(seed)
        env_seed = int(rng.integers(2**31 - spec.envs))
        self._generators = GlobalGenerators(env_seed)
        stays_on_device = environment.has_device_arrays and can_stay_on_device(spec.spaces)
        self._groups: deque[Group] = deque()
        with self._generators.installed(), device.current(), ExitStack() as opened:
            for group in range(groups):
                batch = opened.enter_context(closing((environment.make_threaded or environment.make)(envs)))
                common = program, self._weights, index * groups + group, int(rng.integers(2**63))
                if stays_on_device and isinstance(batch, Vector):
                    self._groups.append(DeviceGroup(*common, batch, env_seed))
                else:
                    self._groups.append(HostGroup(*common, batch, env_seed + group * envs))
            self._opened = opened.pop_all()

    def rollout(self, snapshot: Snapshot, pages_per_env: int) -> DeviceChunk:
        """The chunk's pages hold until the next call."""
        groups, chunk = self._groups, self._chunk
        self._weights.load(snapshot)
        chunk.begin(pages_per_env * self._envs)
        steps = 0
        for group in groups:
            group.load(snapshot)
            steps += group.writer.hand_over(chunk)
        with self._generators.installed(), self._program.device.current():
            while chunk.room:
                groups[0].step()
                steps += groups[0].writer.hand_over(chunk)
                groups.rotate(-1)
        for group in groups:
            group.writer.check()
        behaviour = sum((group.take_behaviour() for group in groups), Behaviour(steps=steps))
        return DeviceChunk(chunk, behaviour, self._take_episodes(steps))

    def close(self) -> None:
        self._opened.close()

    def _take_episodes(self, steps: int) -> Episodes:
        """Each group has counted only its own steps, and all go at one pace."""
        episodes = Episodes.joined([group.tally.take_episodes(steps) for group in self._groups])
        episodes = replace(episodes, steps=np.minimum(episodes.steps * len(self._groups), steps))
        return episodes[episodes.steps.argsort(kind="stable")]
