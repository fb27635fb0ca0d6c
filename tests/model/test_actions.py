"""Action spaces of every kind, from the environment's space to the actions that it is given."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import distrib
from benchmarks.learning.probes import Aim, Copy
from distrib import DistribError, load_policy
from distrib.envs.environment import find
from distrib.model.policy import save_policy
from tests.local_run import LocalRun, evaluated
from tests.marks import soak
from tests.model.stages import ACTION_SPACES, Served, Strict, check, untrained

QUICK = {"actors": 0, "device": "cpu", "quiet": True, "hidden": (32,), "batch": 32, "replay_ratio": 0.25, "atoms": 11}


@pytest.mark.parametrize("kind", ACTION_SPACES)
def test_training_and_evaluation_give_actions_in_the_space_s_own_form(kind):
    make = partial(Strict, ACTION_SPACES[kind])
    run = LocalRun(make, steps=1000, atoms=11).advance()
    assert run.report.status.updates > 50
    assert evaluated(make, run.policy, 3).episodes == 3


@pytest.mark.parametrize("kind", ["matrix", "few combinations", "nested"])
def test_a_vector_environment_is_given_its_batched_actions(kind):
    def make(num_envs=4):
        return gym.vector.SyncVectorEnv([partial(Strict, ACTION_SPACES[kind])] * num_envs)

    policy, envs = LocalRun(make, steps=600, atoms=11).advance().policy, make()
    assert envs.action_space.contains(policy.act_batch(envs.reset(seed=0)[0]))


@pytest.mark.parametrize("kind", ACTION_SPACES)
def test_a_saved_and_an_exported_policy_act_as_the_original(tmp_path, kind):
    env = Strict(ACTION_SPACES[kind])
    save_policy(original := untrained(partial(Strict, env.action_space)), tmp_path / "policy.safetensors")
    served, actions = Served(load_policy(tmp_path), tmp_path), []
    for seed in range(30):
        observation, _ = env.reset(seed=seed)
        actions.append(served.act(observation))
        check(env.action_space, actions[-1])
        np.testing.assert_equal(actions[-1], original(observation))
    assert len(set(map(str, actions))) > 1


def test_a_box_s_grid_reaches_both_bounds_and_its_middle():
    policy = untrained(partial(Strict, spaces.Box(-2, 6, (1,))), action_bins=5)
    assert policy._spaces.action_space.decoded(np.arange(5)).tolist() == [[-2], [0], [2], [4], [6]]
    assert policy.values(np.zeros(4)).shape == (5,)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(-np.inf, np.inf, (2,)), "the action space, an unbounded Box"),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, np.inf, (1,))), r"action\['b'\], an unbounded Box"),
        (spaces.Box(-1, 1, (257,)), "257 dimensions, and distrib takes 1 to 256"),
        (spaces.Tuple([spaces.MultiBinary(200)] * 2), "400 dimensions"),
        (spaces.MultiDiscrete([3000, 3000]), "6,000 choices"),
        (spaces.Text(5), "cannot use the action space, Text"),
    ],
)
def test_a_space_that_cannot_be_used_is_refused_by_name(space, message):
    with pytest.raises(DistribError, match=message):
        find(partial(Strict, space))


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("Discrete", {"action_bins": 5}, "'action_bins' is for a Box"),
        ("matrix", {"eval_head": "policy"}, "Only a Discrete action space has a policy head"),
        ("matrix", {"policy_share": 0.5}, "Only a Discrete action space has a policy head"),
    ],
)
def test_a_setting_that_does_not_suit_the_space_is_refused(kind, settings, message):
    with pytest.raises(DistribError, match=message):
        untrained(partial(Strict, ACTION_SPACES[kind]), **settings)


class Shutters(Strict):
    """Shuts choices at random, and raises if a shut one is taken. `form` turns a list of masks into what it gives."""

    def __init__(self, counts, form, place):
        super().__init__(spaces.MultiDiscrete(counts))
        self.form, self.place = form, place
        if place == "observation":
            masks = spaces.Tuple(map(spaces.MultiBinary, counts)) if form is tuple else spaces.MultiBinary(sum(counts))
            self.observation_space = spaces.Dict(noise=self.observation_space, action_mask=masks)
        if place == "method":
            self.action_masks = lambda: self.form(self.open)

    def look(self):
        self.open = [np.int8(self.np_random.permutation(count) < (count + 1) // 2) for count in self.action_space.nvec]
        noise, mask = self.np_random.uniform(-1, 1, 4).astype(np.float32), self.form(self.open)
        if self.place == "observation":
            return {"noise": noise, "action_mask": mask}, {}
        return noise, {"action_mask": mask} if self.place == "info" else {}

    def step(self, action):
        assert all(mask[choice] for mask, choice in zip(self.open, action, strict=True))
        return super().step(action)


@pytest.mark.parametrize("place", ["info", "method", "observation"])
@pytest.mark.parametrize("form", [tuple, np.concatenate], ids=["tuple", "flat"])
@pytest.mark.parametrize("counts", [[3, 4], [5, 2, 9]], ids=["joint", "factorised"])
def test_each_dimension_obeys_its_mask(tmp_path, counts, form, place):
    make = partial(Shutters, counts, form, place)
    policy = LocalRun(make, steps=600, atoms=11, replay_ratio=1).advance().policy
    assert evaluated(make, policy, 3).episodes == 3
    env, served = make(), Served(untrained(make), tmp_path)
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        env.step(served.act(observation, None if place == "observation" else form(env.open)))


def test_a_mask_of_the_wrong_size_is_named():
    with pytest.raises(DistribError, match="action_mask has 3 entries, but there are 7 choices in all"):
        find(partial(Shutters, [3, 4], lambda masks: masks[0], "info"))


class Agree(Strict):
    """Pays 1 for (0, 0), but 0.7 for any action with no 0. One dimension at a time, a 0 looks worst."""

    def __init__(self):
        super().__init__(spaces.MultiDiscrete([5, 5]), length=1)

    def step(self, action):
        return self.look()[0], [0.7, -1, 1][np.count_nonzero(action == 0)], True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("make", "least"), [soak(Agree, 0.99), (Copy, 0.8), (Aim, -0.09)])
def test_it_learns_choices_that_go_together_many_choices_and_numbers(make, least):
    """Random play gets 0.17, 0.17 and -0.34."""
    policy = LocalRun(make, steps=12_000, atoms=11, hidden=(96,), batch=64, replay_ratio=16).advance().policy
    assert evaluated(make, policy, 100).mean_return > least


def test_a_run_resumes_reports_and_starts_another(tmp_path):
    make = partial(Strict, ACTION_SPACES["nested"])
    first = distrib.train(make, steps=2500, action_bins=5, out=tmp_path / "first", **QUICK)
    with pytest.raises(DistribError, match="'action_bins' cannot change"):
        distrib.resume(first, env=make, action_bins=7)
    assert distrib.resume(first, env=make, steps=3500).updates > first.updates > 0
    assert "The choices are those of action." in distrib.report(first).read_text()
    second = distrib.train(make, steps=100, init_from=first, out=tmp_path / "second", **QUICK)
    assert load_policy(second.run).values(np.zeros(4)).shape == (5 + 2 + 2 + 5,)
    with pytest.raises(DistribError, match="other spaces"):
        distrib.train(partial(Strict, ACTION_SPACES["Tuple"]), init_from=first, out=tmp_path / "third", **QUICK)
