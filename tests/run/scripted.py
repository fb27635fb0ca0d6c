"""A small decision process, and actors that play it from its table."""

import numpy as np
from gymnasium import spaces

from distrib.replay.pages import Behaviour, Chunk
from tests.toys import Constant

END = None
MDP = {  # (state, action): [(chance, reward, next state)]
    (0, 0): [(0.5, 0, 1), (0.5, 1, 1)],
    (0, 1): [(0.6, -1, 2), (0.4, -0.25, END)],
    (1, 0): [(1, -1, END)],
    (1, 1): [(0.8, 0.5, 2), (0.2, -1.5, END)],
    (2, 0): [(0.75, 1, END), (0.25, -1, END)],
    (2, 1): [(1, -0.5, END)],
}


def make_env():
    env = Constant()
    env.observation_space = spaces.Discrete(3)
    env.reset = lambda **options: (0, {})
    env.step = lambda action: (0, 0.0, True, False, {})
    return env


def make_scripted_actor():
    class Scripted:  # local, so that Ray sends it by value
        """Plays the table at random, whatever the snapshot says."""

        def __init__(self, environment, spec, index, seed):
            self._format, self._envs, self._rng = spec.page_format, spec.envs, np.random.default_rng(seed)

        def rollout(self, snapshot, pages_per_env):
            rng, pages = self._rng, self._format.blank(pages_per_env * self._envs)
            for page in pages:
                state = rng.integers(3)
                for step in range(self._format.steps + 1):
                    page["observations"][step, state or 0] = 1
                    if state is END or step == self._format.steps:
                        state = rng.integers(3)
                        continue
                    action = rng.integers(2)
                    outcomes = MDP[state, action]
                    _, reward, state = outcomes[int(rng.random() >= outcomes[0][0])]
                    page["actions"][step], page["rewards"][step] = action, reward
                    page["valid"][step], page["terminated"][step] = True, state is END
            return Chunk(pages, Behaviour(steps=int(pages["valid"].sum())))

        def close(self):
            pass

    return Scripted
