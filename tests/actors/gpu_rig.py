"""A GPU actor on a small network, environments for it, and a NumPy actor that imitates it."""

from dataclasses import asdict, replace

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from distrib import Settings
from distrib.actors.actor import Actor, ActorSpec
from distrib.actors.gpu.actor import GpuActor
from distrib.envs.environment import find
from distrib.model.memory import as_seen
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import PageFormat
from distrib.run.defaults import spaces_as_set
from distrib.run.networks import network_for
from tests.builders import any_scales, make_shapes, make_state
from tests.toys import Spot


class Mixed(gym.Env):
    """Every kind of observation and of action, where each action changes the reward, and episodes end both ways."""

    observation_space = spaces.Dict(
        {
            "dice": spaces.MultiDiscrete([2, 3], start=[1, -1], dtype=np.int16),
            "flags": spaces.MultiBinary(2),
            "grid": spaces.Box(0, 1, (7, 8, 2)),
            "pair": spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.Discrete(3, start=5)]),
        }
    )
    action_space = spaces.Dict({"gear": spaces.MultiDiscrete([3, 18], start=[1, 0]), "push": spaces.Box(-1, 2, (2,))})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward, luck = action["gear"] @ [1, 4] + action["push"] @ [0.5, 0.25], self.np_random.random()
        return self._show(), float(np.float32(reward)), luck < 0.15, luck > 0.85, {}

    def _show(self):
        rng = self.np_random
        return {
            "dice": rng.integers([1, -1], [3, 2]),
            "flags": rng.integers(2, size=2, dtype=np.int8),
            "grid": rng.random((7, 8, 2), np.float32),
            "pair": (rng.random(2, np.float32).astype(np.float64), rng.integers(5, 8)),
        }


class Masked(gym.Wrapper):
    def reset(self, **options):
        return self.env.reset(**options)[0], self._info()

    def step(self, action):
        return *self.env.step(action)[:4], self._info()

    def _info(self):
        return {"action_mask": self.np_random.random(21) < 0.6}


def masked():
    return Masked(Mixed())


def stacked():
    return FrameStackObservation(Spot(), 4)


class Rig:
    def __init__(self, device, env, envs=5, page_steps=4, seed=0, **settings):
        settings = Settings(hidden=(32,), atoms=11, action_bins=None, **settings)
        self.environment = spaces_as_set(find(env), settings)
        own = self.environment.spaces
        self.network = network_for(own, settings)
        share = 0.4 * self.network.has_policy_head
        self.spec = ActorSpec(own, self.network, PageFormat.of(own, page_steps), envs, policy_share=share)
        self.actor = GpuActor(self.environment, device, self.spec, 0, np.random.SeedSequence(seed))

    def snapshot(self, **slots):
        state = make_state(replace(make_shapes(), network=self.network), **slots)
        return Snapshot(state.weights, state.isv, any_scales(as_seen(self.spec.spaces).first_scales()))

    def rollout(self, snapshot, pages_per_env):
        return self.actor.rollout(snapshot, pages_per_env).on_host()


class Imitator(Actor):
    """Takes the actions that it is given."""

    def _choose(self, sight, valid, parameters, snapshot):
        return {"actions": self.script.pop(0)}


def assert_writes_what_the_numpy_actor_would(rig):
    (group,) = rig.actor._groups
    twin = Imitator(rig.environment, rig.spec, 0, np.random.SeedSequence(0))
    twin.script, choose = [], group._choose

    def noted():
        choose()
        columns = group._chooser.columns.fetched().reshape(-1, *rig.network.choices.shape)
        twin.script.append(columns.astype(np.intp))

    group._choose = noted
    snapshot = rig.snapshot(random_share=0.3)
    for pages_per_env in (2, 1, 3):
        got, expected = rig.rollout(snapshot, pages_per_env), twin.rollout(snapshot, pages_per_env)
        for field in set(got.pages.dtype.names) - {"log_probs"}:
            np.testing.assert_array_equal(got.pages[field], expected.pages[field], field)
        assert replace(got.behaviour, thompson_actions=0, non_greedy_actions=0) == expected.behaviour
        np.testing.assert_equal(asdict(got.episodes), asdict(expected.episodes))
    assert len(got.episodes) > 2
    assert not twin.script


def vector_of(make, mode):
    """Under a wrapper, so that it is stepped as a vector and not copy by copy."""
    return lambda num_envs: gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode))
