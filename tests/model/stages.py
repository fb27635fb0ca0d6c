"""An environment with any spaces, and untrained policies that play in it, as they are and through ONNX."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
from gymnasium import spaces

from distrib import Policy, Settings
from distrib.envs.environment import find
from distrib.model.export import export_onnx
from distrib.model.memory import as_seen
from distrib.model.snapshot import Snapshot
from distrib.run.networks import network_for
from distrib.run.session import suited
from tests.builders import any_scales, make_shapes, make_state

ACTION_SPACES = {
    "Discrete": spaces.Discrete(3, start=-1),
    "one number": spaces.Box(-2, 2, (1,)),
    "scalar": spaces.Box(0, 1e6, (), np.float64),
    "matrix": spaces.Box(np.float32([[0, -5, 7], [0.1, 0.2, 3]]), np.float32([[1, 5, 7], [0.3, 0.7, 4]])),
    "whole numbers": spaces.Box(np.array([0, -3]), np.array([1000, 3]), dtype=np.int32),
    "few combinations": spaces.MultiDiscrete([2, 3, 4], start=[0, 5, -2]),
    "many combinations": spaces.MultiDiscrete([[2, 9], [1, 6]], dtype=np.int16),
    "MultiBinary": spaces.MultiBinary([2, 4]),
    "Tuple": spaces.Tuple([spaces.Discrete(4), spaces.Box(-1, 1, (2,))]),
    "nested": spaces.Dict(buy=spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(5)]), bid=spaces.Box(0, 9, (1,))),
    "64 dimensions": spaces.Box(-1, 1, (64,)),
}


class Strict(gym.Env):
    """Shows noise, and raises at an action that is not in its space, to the dtype."""

    def __init__(self, actions, observations=None, length=7):
        self.action_space, self.length = actions, length
        self.observation_space = observations or spaces.Box(-1, 1, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length
        return self.look()

    def look(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        check(self.action_space, action)
        self.left -= 1
        observation, info = self.look()
        return observation, self.np_random.random(), not self.left, False, info


def check(space, action):
    assert space.contains(action), action
    if isinstance(space, spaces.Tuple | spaces.Dict):
        assert type(action) is (tuple if isinstance(space, spaces.Tuple) else dict)
        for key in range(len(space)) if isinstance(space, spaces.Tuple) else space:
            check(space[key], action[key])
    elif not isinstance(space, spaces.Discrete):
        assert (action.dtype, action.shape) == (space.dtype, space.shape)


def untrained(make, head="q", **settings):
    environment, settings = suited(find(make), Settings(hidden=(32, 32), atoms=11, **settings), None)
    shapes = replace(make_shapes(), network=network_for(environment.spaces, settings))
    state = make_state(shapes, seed=3, v_min=-2, v_max=5)
    parameters = shapes.network.parameters(state.weights)
    parameters.torso[0].weight[:] *= 5  # so that the action depends on the observation
    scales = any_scales(as_seen(environment.spaces).first_scales())
    return Policy(environment.spaces, shapes.network, Snapshot(state.weights, state.isv, scales), head)


def leaf(nested, path):
    for key in path:
        nested = nested[key]
    return nested


class Served:
    """A policy's ONNX file, asked about one observation at a time. It carries any state, and checks each answer."""

    def __init__(self, policy, folder):
        self.policy = policy
        onnx.checker.check_model(path := export_onnx(policy, folder / "policy.onnx"), full_check=True)
        self.session = onnxruntime.InferenceSession(path)
        self.reset()

    def reset(self):
        self.policy.reset()
        states = [it for it in self.session.get_inputs() if it.name == "state"]
        self.state = {it.name: np.zeros((1, it.shape[1]), np.float32) for it in states}

    def act(self, observation, mask=None):
        own = self.policy._spaces
        feed = {part.name: np.array([leaf(observation, part.path)], part.dtype) for part in own.parts} | self.state
        if own.masked:
            feed["action_mask"] = own.action_space.flat_mask(mask)[None].astype(bool)
        names = [it.name for it in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(None, feed), strict=True))
        np.testing.assert_allclose(outputs["q_values"][0], self.policy.values(observation, mask), atol=2e-3)
        action = self.policy.act(observation, mask)
        for control in own.action_space.controls:
            np.testing.assert_array_equal(outputs[control.name][0], leaf(action, control.path), strict=True)
        if self.state:
            self.state = {"state": outputs["next_state"]}
            np.testing.assert_allclose(outputs["next_state"], self.policy._state, atol=1e-4)
        return action
