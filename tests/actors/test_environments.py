from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from distrib import DistribError
from distrib.actors.environments import find, legal_in
from distrib.actors.evaluation import STEP_CAP, Evaluator
from tests import envs
from tests.local_run import LocalRun


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("CartPole-v9", "Did you mean 'CartPole-v"),
        ("zzzz", "Unknown environment 'zzzz'"),
        ("no_such_module:make", "Cannot import 'no_such_module'"),
        ("tests.envs:Countin", "Did you mean 'Counting'"),
        ("Pendulum-v1", r"Discrete action space.*Box\(-2.0, 2.0"),
        (lambda: 3, "returned a int"),
        (envs.Constant(), "not a Constant"),
    ],
)
def test_a_wrong_environment_is_refused_by_name(env, message):
    with pytest.raises(DistribError, match=message):
        find(env)


@pytest.mark.parametrize("name", ["CartPole", "tests.envs:CartPole-v1", "tests/envs.py:sleepy_cartpole"])
def test_an_environment_is_found_by_each_kind_of_name(name):
    assert find(name).time_limit == 500


def test_a_callable_that_takes_num_envs_makes_the_vector_itself():
    assert find(lambda num_envs: gym.make_vec("CartPole-v1", num_envs)).make(5).num_envs == 5


def test_nested_observations_are_encoded_as_gymnasium_flattens_them():
    environment = find(envs.Nested)
    observations, _ = environment.make(3).reset(seed=0)
    space = envs.Nested.observation_space
    singles = list(gym.vector.utils.iterate(gym.vector.utils.batch_space(space, 3), observations))
    expected = np.float32([gym.spaces.flatten(space, single) for single in singles])
    np.testing.assert_array_equal(environment.spaces.encode_batch(observations, 3), expected)
    np.testing.assert_array_equal(environment.spaces.encode_one(singles[1]), expected[1:2])


def test_masks_may_be_lists_or_missing_or_empty():
    masks = np.array([[1, 0, 1], None, [0, 0, 0]], object)
    assert legal_in({"action_mask": masks}, 3, 3).tolist() == [[True, False, True], [True] * 3, [True] * 3]
    with pytest.raises(DistribError, match="there are 4 actions"):
        legal_in({"action_mask": np.ones((3, 3))}, 3, 4)


@pytest.mark.parametrize(
    ("env", "steps", "least"),
    [
        (envs.Nested, 4000, 0.95),
        ("Blackjack-v1", 8000, -0.2),
        (lambda: gym.make("FrozenLake-v1", is_slippery=False), 16_000, 1),
    ],
    ids=["Dict", "Tuple", "Discrete"],
)
def test_structured_observations_train_as_they_are(env, steps, least):
    """A random player gets 0.33, -0.4 and 0.01."""
    run = LocalRun(env, steps=steps).advance()
    assert Evaluator(find(env), 1000, None, seed=0).evaluate(run.policy).mean_return >= least


def test_evaluation_takes_no_illegal_action():
    policy = LocalRun(envs.strict_taxi, steps=300).advance().policy
    assert (
        Evaluator(find(envs.strict_taxi), 10, None, seed=0).evaluate(policy).min_return == -200
    )  # never the -10 of one


def test_evaluation_of_an_endless_episode_stops_at_the_cap_and_says_so():
    policy = LocalRun(envs.Constant, steps=100).advance().policy
    result = Evaluator(find(envs.Constant), 1, None, seed=0).evaluate(policy)
    assert (result.mean_return, result.capped_episodes) == (STEP_CAP, 1)
    assert "cap of 27,000 steps" in result.cap_notice


def test_evaluation_plays_exactly_the_episodes_asked_for():
    policy = LocalRun(envs.constant_with_time_limit, steps=100).advance().policy
    result = Evaluator(find(envs.constant_with_time_limit), 103, None, seed=0).evaluate(policy)
    assert (
        result.episodes,
        result.mean_return,
        result.min_return,
        result.mean_length,
        result.cap_notice,
    ) == (103, 5, 5, 5, None)


def test_only_numbers_with_narrow_bounds_are_stretched_and_none_is_clipped():
    env = envs.Constant()
    env.observation_space = gym.spaces.Box(np.float32([-0.05, 7, 0, -np.inf, 3]), np.float32([0.05, 7.5, 1, np.inf, 3]))
    env.reset = lambda **_: (np.zeros(5, np.float32), {})
    encoded = find(lambda: env).spaces.encode_one([0.05, 7.5, 1, 900, 3])
    assert encoded[0] == pytest.approx([1, 2, 1, 900, 3])


def test_a_run_keeps_the_encoding_that_it_was_trained_on():
    environment = find("CartPole-v1")
    earlier = replace(environment.spaces, parts=(replace(environment.spaces.parts[0], centres=(), spreads=()),))
    assert environment.encoded_as(earlier).spaces == earlier != environment.spaces
    with pytest.raises(DistribError, match="spaces of Acrobot-v1 are not those"):
        find("Acrobot-v1").encoded_as(earlier)
