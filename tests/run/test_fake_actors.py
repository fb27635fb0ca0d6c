"""Scripted actors feed real shards and a real learner, on real Ray."""

import numpy as np
import pytest
from gymnasium import spaces

from distrib import Settings, load_policy
from distrib.envs.environment import find
from distrib.model.argmax import softmax
from distrib.replay.pages import Behaviour, Chunk
from distrib.run import session
from tests.toys import Constant

GAMMA, ATOMS, END = 0.5, np.linspace(-2, 2, 17), None
MDP = {  # (state, action): [(chance, reward, next state)]
    (0, 0): [(0.5, 0, 1), (0.5, 1, 1)],
    (0, 1): [(0.6, -1, 2), (0.4, -0.25, END)],
    (1, 0): [(1, -1, END)],
    (1, 1): [(0.8, 0.5, 2), (0.2, -1.5, END)],
    (2, 0): [(0.75, 1, END), (0.25, -1, END)],
    (2, 1): [(1, -0.5, END)],
}


def exact(state, action):
    """The distribution of the return under the best policy. Every return falls on an atom."""
    mass = np.zeros(len(ATOMS))
    for chance, reward, after in MDP[state, action]:
        future = ATOMS == 0 if after is END else max((exact(after, choice) for choice in (0, 1)), key=ATOMS.dot)
        for atom in np.flatnonzero(future):
            (landing,) = np.flatnonzero(reward + GAMMA * ATOMS[atom] == ATOMS)
            mass[landing] += chance * future[atom]
    return mass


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


@pytest.mark.parametrize(
    "pool_mb", [None, pytest.param(0.5, marks=pytest.mark.slow)], ids=["store fits", "store rotates"]
)
def test_the_learned_distribution_matches_the_exact_one(ray_cluster, tmp_path, device_name, pool_mb):
    fixed = {"gamma": GAMMA, "reward_scale": 1, "v_min": -2, "v_max": 2, "atoms": len(ATOMS)}
    unbiased = {"n_step": 1, "per_beta": 1}  # the scripted actors are far from the best policy
    unbiased["gap_widening"] = 0  # which moves every action but the best off the exact atoms
    settings = Settings(
        steps=40_000, actors=2, shards=2, hidden=(64,), batch=256, learning_rate=3e-4, pool_mb=pool_mb,
        device=device_name, out=tmp_path, **fixed, **unbiased,
    )  # fmt: skip
    result = session.start(find(make_env), settings, make_scripted_actor())
    assert (result.steps, result.device) == (40_000, device_name)
    policy = load_policy(tmp_path / "final-policy.safetensors")
    network = policy._network
    learned = softmax(
        network.forward(network.parameters(policy._snapshot.weights), np.eye(3, dtype=np.float32)).value_logits
    )
    for state, action in MDP:
        assert np.abs(learned[state, action] - exact(state, action)).sum() / 2 < 0.06, (state, action)
    assert [policy(state) for state in range(3)] == [0, 1, 0]
