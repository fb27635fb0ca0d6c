"""Small environments, each made to show one thing."""

import itertools
import random
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit


class Constant(gym.Env):
    """One state, a reward of 1 a step, and no end."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, False, False, {}


class Unbounded(Constant):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


def constant_with_time_limit():
    return TimeLimit(Constant(), 5)


class Counting(gym.Env):
    """Shows (an episode's own number, its steps so far), and pays the action. Episodes end at random, both ways."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = np.float32([self.np_random.integers(1 << 20), 0])
        return self._state.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self._state[1] += 1
        luck = self.np_random.random()
        return self._state.copy(), float(action), luck < 0.1, luck > 0.9, {}


class Nested(gym.Env):
    """One step. The right action is the category that is buried in the observation."""

    observation_space = spaces.Dict(
        {
            "noise": spaces.Box(-1, 1, (2, 2), np.float64),
            "pair": spaces.Tuple([spaces.MultiBinary(3), spaces.Discrete(3, start=5)]),
            "dice": spaces.MultiDiscrete([2, 3], start=[1, -1]),
        }
    )
    action_space = spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self._observation = self.observation_space.sample()
        return self._observation, {}

    def step(self, action):
        return self._observation, float(action == self._observation["pair"][1]), True, False, {}


class StrictMask(gym.Wrapper):
    """Raises on an illegal action."""

    def reset(self, **options):
        observation, self._info = self.env.reset(**options)
        return observation, self._info

    def step(self, action):
        assert self._info["action_mask"][action], "an illegal action"
        *results, self._info = self.env.step(action)
        return *results, self._info


def strict_taxi():
    return StrictMask(gym.make(max(name for name in gym.registry if name.startswith("Taxi-"))))


class Raises(Constant):
    def step(self, action):
        raise ZeroDivisionError("the simulator broke")


class RaisesLater(Constant):
    """Only once it has been tried out."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action) if self.steps < 70 else 1 / 0


class NotFiniteLater(Constant):
    def __init__(self, sound_steps):
        self._left = sound_steps

    def step(self, action):
        self._left -= 1
        return np.ones(1, np.float32), np.nan if self._left < 0 else 0, False, False, {}


class Sleepy(gym.Wrapper):
    """Sleeps now and then, differently in every run."""

    def step(self, action):
        if random.SystemRandom().random() < 0.01:
            time.sleep(random.SystemRandom().uniform(0, 0.03))
        return self.env.step(action)


def sleepy_cartpole():
    return Sleepy(gym.make("CartPole-v1"))


class Spot(gym.Env):
    """A bright square in one half of an image that has its channels last. Naming the half pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(8, 9, 2), dtype=np.uint8):
        self.observation_space = spaces.Box(0, 1 if dtype is bool else 255, shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward = float(action == self._half)
        return self._show(), reward, self.np_random.random() < 0.2, False, {}

    def _show(self):
        space = self.observation_space
        image, size = np.zeros(space.shape, space.dtype), space.shape[0] // 4
        self._half = self.np_random.integers(2)
        top, left = self.np_random.integers(size, size=2) + np.array([2 * size * self._half, 0])
        image[top : top + size, left : left + size] = space.high.max()
        return image


def spot_and_numbers():
    env = Spot((40, 44, 3))
    space = spaces.Dict({"a_number": spaces.Box(-9, 9, (1,)), "picture": env.observation_space})
    return gym.wrappers.TransformObservation(
        env, lambda image: {"a_number": env.np_random.normal(size=1).astype(np.float32), "picture": image}, space
    )


def changing_stack(after):
    """A stack of frames, until each copy has shown so many. From then on, the frames come newest first."""
    env, shown = gym.wrappers.FrameStackObservation(Spot(), 4), itertools.count()
    return gym.wrappers.TransformObservation(env, lambda frames: frames[:: 1 if next(shown) <= after else -1], None)


class Gamble(Constant):
    """One step, that pays a normal draw around 0 for action 0, and around 0.5 for action 1."""

    def step(self, action):
        return np.ones(1, np.float32), self.np_random.normal(action / 2), True, False, {}


class Logged(gym.Wrapper):
    """CartPole that notes in a file when it is made and closed, and can insist on being the only one."""

    def __init__(self, log, alone=False):
        super().__init__(gym.make("CartPole-v1"))
        self._log = log
        if alone and log.exists() and log.read_text().count("+") > log.read_text().count("-"):
            raise PermissionError("no licence is free")
        self._note("+")

    def close(self):
        self._note("-")

    def _note(self, sign):
        with self._log.open("a") as file:
            file.write(sign)


class Slow(Counting):
    def step(self, action):
        time.sleep(0.06)
        return super().step(action)
