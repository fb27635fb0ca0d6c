"""Scripted actors feed real shards and a real learner, on real Ray."""

import numpy as np
import pytest

from distrib import Settings, load_policy
from distrib.envs.environment import find
from distrib.model.argmax import softmax
from distrib.run import session
from tests.run.scripted import END, MDP, make_env, make_scripted_actor

GAMMA, ATOMS = 0.5, np.linspace(-2, 2, 17)


def exact(state, action):
    """The distribution of the return under the best policy. Every return falls on an atom."""
    mass = np.zeros(len(ATOMS))
    for chance, reward, after in MDP[state, action]:
        future = ATOMS == 0 if after is END else max((exact(after, choice) for choice in (0, 1)), key=ATOMS.dot)
        for atom in np.flatnonzero(future):
            (landing,) = np.flatnonzero(reward + GAMMA * ATOMS[atom] == ATOMS)
            mass[landing] += chance * future[atom]
    return mass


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
