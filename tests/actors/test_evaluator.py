import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from distrib.actors import evaluator
from distrib.actors.evaluation import cap_notice
from distrib.actors.evaluator import Evaluator, Request, Thoroughness
from distrib.background import in_background
from distrib.envs.environment import find
from tests import toys
from tests.local_run import LocalRun, evaluated


def untrained(env):
    return LocalRun(env, steps=100).advance().policy


def always(action):
    policy = untrained(toys.Gamble)
    parameters = policy._network.parameters(policy._snapshot.weights)
    parameters.head_bias[(action + 1) * policy._network.atoms - 1] = 30
    return policy


def thorough(env, policy, seconds=1000, **rivalry):
    player = Evaluator(find(env))
    player.begin(Request(policy, ("q",), 20, 0, thoroughness=Thoroughness(seconds, **rivalry)))
    while (result := player.advance(0.01)) is None:
        pass
    return result


@pytest.fixture
def _ticking(monkeypatch):
    """A clock that moves by a second each time that it is read."""
    monkeypatch.setattr(evaluator, "time", SimpleNamespace(monotonic=itertools.count().__next__))


@pytest.mark.parametrize("is_awaited", [True, False])
def test_threads_share_a_large_networks_rows_only_while_training_waits(monkeypatch, is_awaited):
    policy, pieces = untrained("CartPole-v1"), []
    alone = Evaluator(find("CartPole-v1")).evaluate(policy, 20, 0)
    monkeypatch.setattr(evaluator, "_WORK_OF_A_THREAD", 1)
    monkeypatch.setattr(evaluator, "usable_cpus", lambda: 3)
    monkeypatch.setattr(evaluator, "in_background", lambda *call: pieces.append(call) or in_background(*call))
    player = Evaluator(find("CartPole-v1"))
    player.begin(Request(policy, ("q",), 20, 0, is_awaited=is_awaited))
    np.testing.assert_array_equal(player.advance(1000).evaluation.returns, alone.returns)
    assert bool(pieces) == is_awaited


def test_evaluation_takes_no_illegal_action():
    assert evaluated(toys.strict_taxi, untrained(toys.strict_taxi), 10).min_return == -200  # never the -10 of one


def test_evaluation_of_an_endless_episode_stops_at_the_cap_and_says_so(monkeypatch):
    monkeypatch.setattr("distrib.actors.evaluator.STEP_CAP", 1500)
    result = evaluated(toys.Constant, untrained(toys.Constant), 1)
    assert (result.mean_return, result.standard_error, result.capped_episodes) == (1500, None, 1)
    assert "cap of 1,500 steps" in cap_notice(result)


def test_evaluation_plays_exactly_the_episodes_asked_for():
    result = evaluated(toys.constant_with_time_limit, untrained(toys.constant_with_time_limit), 103)
    assert (result.episodes, result.mean_return, result.standard_error, result.mean_length) == (103, 5, 0, 5)
    assert cap_notice(result) is None


def test_the_standard_error_is_that_of_the_episodes_mean():
    returns = [np.random.default_rng(seed).normal(0.5) for seed in range(7, 37)]
    result = evaluated(toys.Gamble, always(1), 30, seed=7)
    assert result.mean_return == pytest.approx(np.mean(returns))
    assert result.standard_error == pytest.approx(np.std(returns, ddof=1) / np.sqrt(30))


@pytest.mark.usefixtures("_ticking")
@pytest.mark.parametrize("patience", [0, 10, 40, 150])
def test_when_time_runs_out_the_first_episodes_count_and_each_is_whole(patience):
    policy = untrained(toys.Counting)
    hurried = Evaluator(find(toys.Counting)).evaluate(policy, 200, 0, patience)
    assert 1 <= hurried.episodes < 200
    assert hurried == evaluated(toys.Counting, policy, hurried.episodes)


def test_a_thorough_evaluation_goes_on_until_its_error_is_a_twentieth_of_the_gap_to_random_play():
    result = thorough(toys.Gamble, always(1))
    gap = result.evaluation.mean_return - result.random_play.mean_return
    assert gap == pytest.approx(0.25, abs=0.06)
    assert 0.02 * gap < result.evaluation.standard_error < 0.05 * gap
    assert thorough(toys.constant_with_time_limit, untrained(toys.Constant)).evaluation.episodes == 20


@pytest.mark.usefixtures("_ticking")
def test_a_thorough_evaluation_ends_with_its_time():
    assert 20 < thorough(toys.Gamble, always(1), seconds=100).evaluation.episodes < 2000


def test_an_earlier_policy_plays_the_same_episodes_if_it_seemed_better():
    result = thorough(toys.Gamble, always(1), rival=always(0), rival_mean=0.9)
    assert result.rival.mean_return == pytest.approx(result.evaluation.mean_return - 0.5)
    assert thorough(toys.Gamble, always(1), rival=always(0), rival_mean=0.1).rival is None
