import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from distrib import DistribError
from distrib.envs.environment import find
from tests import toys
from tests.local_run import LocalRun, evaluated
from tests.marks import soak
from tests.processes import distrib, environment


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("CartPole-v9", "Did you mean 'CartPole-v"),
        ("zzzz", "Unknown environment 'zzzz'"),
        ("no_such_module:make", "Cannot import 'no_such_module'"),
        ("tests.toys:Countin", "Did you mean 'Counting'"),
        (lambda: 3, "returned a int"),
        (3, "not a int"),
    ],
)
def test_a_wrong_environment_is_refused_by_name(env, message):
    with pytest.raises(DistribError, match=message):
        find(env)


@pytest.mark.parametrize("name", ["CartPole", "tests.toys:CartPole-v1", "tests/toys.py:sleepy_cartpole"])
def test_an_environment_is_found_by_each_kind_of_name(name):
    assert find(name).time_limit == 500


def test_a_callable_that_takes_num_envs_makes_the_vector_itself():
    assert find(lambda num_envs: gym.make_vec("CartPole-v1", num_envs)).make(5).count == 5


def test_nested_observations_are_encoded_as_gymnasium_flattens_them():
    environment = find(toys.Nested)
    observations = environment.make(3).reset(0).observations
    space = toys.Nested.observation_space
    singles = [toys.Nested().reset(seed=seed)[0] for seed in range(3)]
    expected = np.float32([gym.spaces.flatten(space, single) for single in singles])
    np.testing.assert_array_equal(environment.spaces.encode_batch(observations, 3), expected)
    np.testing.assert_array_equal(environment.spaces.encode(singles[1], ()), expected[1:2])


@pytest.mark.parametrize(
    ("env", "steps", "least"),
    [
        (toys.Nested, 4000, 0.95),
        ("Blackjack-v1", 8000, -0.2),
        soak(lambda: gym.make("FrozenLake-v1", is_slippery=False), 16_000, 1),
    ],
    ids=["Dict", "Tuple", "Discrete"],
)
def test_structured_observations_train_as_they_are(env, steps, least):
    """A random player gets 0.33, -0.4 and 0.01."""
    run = LocalRun(env, steps=steps).advance()
    assert evaluated(env, run.policy, 1000).mean_return >= least


def test_a_run_keeps_the_encoding_that_it_was_trained_on():
    environment = find("CartPole-v1")
    earlier = replace(environment.spaces, parts=(replace(environment.spaces.parts[0], scaled=False),))
    assert environment.encoded_as(earlier).spaces == earlier != environment.spaces
    with pytest.raises(DistribError, match="spaces of Acrobot-v1 are not those"):
        find("Acrobot-v1").encoded_as(earlier)


@pytest.mark.parametrize("entry_point", ["plants.cells:Cell", "gymnasium.envs.classic_control:CartPoleEnv"])
def test_a_run_remembers_the_module_that_registers_its_id(tmp_path, entry_point):
    (tmp_path / "plants").mkdir()
    (tmp_path / "plants" / "cells.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv as Cell")
    (tmp_path / "plants" / "ids.py").write_text(
        f"import gymnasium as gym\ngym.register('Cell-v0', entry_point={entry_point!r}, max_episode_steps=7)"
    )
    script = "import distrib, plants.ids; distrib.train('Cell-v0', steps=300, out='run', actors=0, eval_episodes=0)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment(), check=True)
    assert distrib("eval", "run", cwd=tmp_path).stdout.startswith("Mean return 7 ± 0 over 100 episodes")
