import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from distrib import DistribError
from distrib.actors.evaluator import Evaluator
from distrib.envs.environment import find
from distrib.envs.vectors import Vector
from distrib.model.spaces import Spaces
from tests import toys
from tests.local_run import LocalRun, evaluated


class Own(gym.vector.VectorEnv):
    """A vector environment of the user's own, which says only as much as it is told to."""

    def __init__(self, kind, num_envs, mode, stated=None, gives_last=True):
        self._envs, self._gives_last = SyncVectorEnv([kind] * num_envs, autoreset_mode=mode), gives_last
        self.metadata = {"autoreset_mode": stated} if stated else {}
        self.num_envs, self.reset = num_envs, self._envs.reset
        self.single_observation_space, self.single_action_space = kind.observation_space, kind.action_space

    def step(self, actions):
        *results, info = self._envs.step(actions)
        return *results, info if self._gives_last else {}


def own(kind, mode, **options):
    return lambda num_envs: Own(kind, num_envs, mode, **options)


@pytest.mark.parametrize(
    "make",
    [
        own(toys.Counting, AutoresetMode.NEXT_STEP),
        own(toys.Counting, AutoresetMode.SAME_STEP),
        own(toys.Counting, AutoresetMode.SAME_STEP, stated=AutoresetMode.SAME_STEP),
        own(toys.Counting, AutoresetMode.SAME_STEP, stated="same_step"),
        own(toys.Counting, AutoresetMode.DISABLED, stated=AutoresetMode.DISABLED),
        lambda num_envs: SyncVectorEnv([toys.Counting] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP),
    ],
    ids=["next, unstated", "same, unstated", "same", "same, as text", "disabled", "Gymnasium's"],
)
def test_every_way_of_resetting_gives_whole_episodes_with_every_step(make):
    run = LocalRun(make, steps=3000, actors=1).advance()
    pages = np.concatenate(list(run.schedule.store.read(run.schedule.store.live)))
    assert pages["valid"].sum() == 3000
    pages = pages[:-1]  # the last is cut to the budget
    before, after, valid = pages["observations"][:, :-1], pages["observations"][:, 1:], pages["valid"]
    np.testing.assert_array_equal(valid, (after - before == [0, 1]).all(axis=2))
    assert (after[~valid][:, 1] == 0).all()
    assert 0 < pages["terminated"].sum() < (~valid).sum()
    np.testing.assert_array_equal(pages["rewards"][valid], pages["actions"][valid] - 1)
    assert evaluated(make, run.policy, 20) == evaluated(toys.Counting, run.policy, 20)


@pytest.mark.parametrize("memory", [False, True])
def test_an_evaluation_on_a_large_instance_works_only_on_the_copies_that_play(monkeypatch, memory):
    policy = LocalRun(toys.Counting, steps=100, memory=memory).advance().policy
    expected, rows, encode = evaluated(toys.Counting, policy, 20), set(), Spaces.encode
    environment = find(Own(toys.Counting, 300, AutoresetMode.SAME_STEP)).encoded_as(policy._spaces)
    monkeypatch.setattr(Spaces, "encode", lambda *given: rows.add(len(inputs := encode(*given))) or inputs)
    assert Evaluator(environment).evaluate(policy, 20, 0) == expected
    assert rows == {20}


def test_an_evaluation_keeps_no_last_observations_for_copies_that_do_not_play(monkeypatch):
    policy = LocalRun(toys.Counting, steps=100).advance().policy
    environment = find(Own(toys.Counting, 300, AutoresetMode.SAME_STEP)).encoded_as(policy._spaces)
    first_ended, last_view = [], Vector._last_view
    monkeypatch.setattr(Vector, "_last_view", lambda *given: first_ended.append(given[2][0]) or last_view(*given))
    assert Evaluator(environment).evaluate(policy, 1, 0).mean_length > 1
    assert first_ended == [True]


class Walk(toys.Constant):
    """Pays only for its last step, so the step after an end pays nothing in either way of resetting."""

    def reset(self, *, seed=None, options=None):
        self._place, self._steps = 0, 0
        return np.float32([0]), {}

    def step(self, action):
        self._place, self._steps = self._place + action, self._steps + 1
        return np.float32([self._place]), float(self._steps == 5), self._steps == 5, False, {}


@pytest.mark.parametrize("kind", [toys.Gamble, Walk])
def test_a_vector_that_hides_its_same_step_resets_is_found_out(kind):
    find(own(kind, AutoresetMode.NEXT_STEP, gives_last=False))
    with pytest.raises(DistribError, match=r"does not say how it resets.*SAME_STEP"):
        find(own(kind, AutoresetMode.SAME_STEP, gives_last=False))


def test_the_last_observation_is_needed_only_after_a_time_limit():
    options = {"stated": AutoresetMode.SAME_STEP, "gives_last": False}
    assert (
        LocalRun(own(Walk, AutoresetMode.SAME_STEP, **options), steps=500).advance().report.status.episode_return == 1
    )
    with pytest.raises(DistribError, match="final_obs"):
        LocalRun(own(toys.Counting, AutoresetMode.SAME_STEP, **options))
