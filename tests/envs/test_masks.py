import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, TimeLimit

from distrib import DistribError
from distrib.envs.environment import find
from distrib.envs.masks import stacked
from distrib.model.actions import ActionSpace
from distrib.model.export import export_onnx
from tests.local_run import LocalRun, evaluated


class Shop(gym.Env):
    """The highest action pays most, but it and one other are shut at random. A shut one raises."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(4, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show()

    def step(self, action):
        assert self.open[action - 1], "an illegal action"
        observation, info = self._show()
        return observation, float(action), False, self.np_random.random() < 0.2, info

    def _show(self):
        self.open = np.append(self.np_random.permutation([1, 1, 0]), self.np_random.integers(2)).astype(np.int8)
        return self.shown()

    def shown(self):
        return np.ones(1, np.float32), {}


class InInfo(Shop):
    def shown(self):
        return np.ones(1, np.float32), {"action_mask": self.open.tolist()}


class ByMethod(Shop):
    def action_masks(self):
        return self.open.astype(bool)


class InObservation(Shop):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(4), observation=Shop.observation_space)

    def shown(self):
        return {"action_mask": self.open, "observation": np.ones(1, np.float32)}, {}


class Masker(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.open


WAYS = {
    "info": InInfo,
    "method": ByMethod,
    "method behind wrappers": lambda: TimeLimit(gym.Wrapper(ByMethod()), 9),
    "method of a wrapper": lambda: TimeLimit(Masker(Shop()), 9),
    "observation": lambda: TimeLimit(InObservation(), 9),
    "flattened observation": lambda: TimeLimit(FlattenObservation(InObservation()), 9),
}


def wrapped_vector(kind):
    return lambda num_envs: gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([kind] * num_envs))


@pytest.mark.parametrize("way", WAYS)
def test_a_mask_is_obeyed_in_acting_targets_evaluation_and_by_the_saved_policy(tmp_path, way):
    run = LocalRun(WAYS[way], steps=1500, random_share=0.3).advance()
    pages = np.concatenate(list(run.schedule.store.read(run.schedule.store.live)))
    assert set(np.unique(pages["legal"].sum(axis=2))) == {2, 3}
    assert evaluated(WAYS[way], run.policy, 20).mean_length > 1

    env, policy = WAYS[way](), run.policy
    session = onnxruntime.InferenceSession(export_onnx(policy, tmp_path / "policy.onnx"))
    for seed in range(30):
        observation, _ = env.reset(seed=seed)
        legal = env.unwrapped.open.astype(bool)
        if way == "observation":
            action, feed = policy.act(observation), {f"observation.{key}": it[None] for key, it in observation.items()}
        else:
            action, feed = (
                policy.act(observation, legal),
                {"observation": observation[None], "action_mask": legal[None]},
            )
        assert legal[action - 1]
        assert session.run(["action"], feed)[0].tolist() == [action]


@pytest.mark.parametrize("kind", [InInfo, ByMethod, InObservation])
def test_the_mask_of_a_vector_environment_is_obeyed(kind):
    policy = LocalRun(wrapped_vector(kind), steps=600, random_share=0.3).advance().policy
    assert evaluated(wrapped_vector(kind), policy, 20).mean_length > 1


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda legal: np.where(legal, 0, -np.inf), "holds -inf"),
        (lambda legal: np.where(legal, 0, -1e9), r"holds -1e\+09"),
        (lambda legal: 2 * legal - 1, "holds -1"),
        (np.flatnonzero, "entries, but there are 4 actions"),
    ],
)
def test_a_mask_of_another_form_is_refused_with_the_form_that_is_wanted(form, message):
    class Other(Shop):
        def action_masks(self):
            return form(self.open)

    with pytest.raises(DistribError, match=f"{message}.*1 or True if it is legal"):
        find(Other)


def test_the_mask_under_a_wrapper_that_changes_the_actions_is_not_taken_for_the_wrapper_s():
    class Second(gym.ActionWrapper):
        action_space = spaces.Discrete(2)

        def action(self, action):
            return np.flatnonzero(self.unwrapped.open)[action] + 1

    assert not find(lambda: Second(ByMethod())).spaces.masked


def test_an_environment_that_gives_no_mask_in_a_step_allows_everything():
    assert stacked([[1, 0, 1], None], ActionSpace.discrete(3, 0)).tolist() == [[1, 0, 1], [1, 1, 1]]
