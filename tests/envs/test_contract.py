"""What is legal but unusual trains, and what is wrong gets one message."""

import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, TimeLimit

from distrib import DistribError
from distrib.envs.environment import find
from tests import toys
from tests.local_run import LocalRun, evaluated
from tests.processes import distrib

SEEN = np.ones(1, np.float32)


def changed(**members):
    return type("Changed", (toys.Constant,), members)


def stepping(results):
    return changed(step=lambda self, action: results(self, action))


class Tensor:
    """As PyTorch's is, when it has a gradient: NumPy cannot read it."""

    def __init__(self, value):
        self._value = value

    def item(self):
        return self._value


class Needy(toys.Constant):
    def __init__(self, size):
        pass


WRONG = {
    "four values": (stepping(lambda *_: (SEEN, 0, False, {})), "returned 4 values.*`terminated`.*`truncated`"),
    "no return": (stepping(lambda *_: None), "returned None, and not five"),
    "vector reward": (stepping(lambda *_: (SEEN, np.ones(2), False, False, {})), r"reward is .*\(2,\).*single reward"),
    "no reward": (stepping(lambda *_: (SEEN, None, False, False, {})), "reward is None"),
    "flags by agent": (stepping(lambda *_: (SEEN, 0, {"a": True}, False, {})), "terminated is a dict"),
    "other shape": (
        stepping(lambda *_: (np.ones(3), 0, False, False, {})),
        r"observation has shape \(3,\), not \(1,\)",
    ),
    "text": (stepping(lambda *_: (["up"], 0, False, False, {})), "observation holds something other than numbers"),
    "never finite": (stepping(lambda *_: (SEEN * np.inf, 0, False, False, {})), r"observation\[0\] is inf"),
    "no seed": (changed(reset=lambda self: (SEEN, {})), r"takes no `seed`.*def reset\(self, \*, seed=None"),
    "no info": (changed(reset=lambda self, seed=None, options=None: SEEN), r"and not \(observation, info\)"),
    "no space": (changed(observation_space=None), "observation_space must be a gymnasium.spaces.Space"),
    "floats as bytes": (
        changed(observation_space=spaces.Box(0, 9, (1,), np.uint8), step=lambda *_: (SEEN / 2, 0, False, False, {})),
        "numbers that its space's dtype, uint8, cannot",
    ),
    "mission": (
        changed(observation_space=spaces.Dict(image=spaces.Box(0, 1), mission=spaces.Text(9))),
        r"observation\['mission'\], a Text.*FilterObservation",
    ),
}


@pytest.mark.parametrize("way", ["bare", "wrapped", "registered"])
@pytest.mark.parametrize("case", WRONG)
def test_a_broken_contract_is_named_however_the_environment_is_given(monkeypatch, case, way):
    kind, message = WRONG[case]
    spec = gym.envs.registration.EnvSpec("Mine-v0", kind, max_episode_steps=9)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(DistribError, match=message) as caught:
        find({"bare": kind, "wrapped": lambda: TimeLimit(kind(), 9), "registered": spec.id}[way])
    assert "Traceback" not in str(caught.value)


SHARED = toys.Constant()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Needy, "missing a required argument: 'size'.*--env-arg"),
        (lambda: SHARED, "gave the same environment twice"),
        (lambda: TimeLimit(SHARED, 5), "gave the same environment twice"),
        (lambda: gym.make_vec("CartPole-v1", 2), "parameter `num_envs`"),
        (lambda num_envs: gym.make_vec("CartPole-v1", 2), "given num_envs=1, and returned 2 environments"),
    ],
)
def test_a_wrong_factory_is_named(make, message):
    with pytest.raises(DistribError, match=message):
        find(make)


def test_the_command_line_shows_a_traceback_only_for_the_user_s_own_exception(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from tests.toys import Constant, Raises\n"
        "class Old(Constant):\n"
        "    def step(self, action): return super().step(action)[:4]\n"
    )
    old, raises = (
        distrib("train", f"mine:{name}", cwd=tmp_path, PYTHONDONTWRITEBYTECODE="1") for name in ("Old", "Raises")
    )
    assert (old.returncode, raises.returncode) == (1, 1)
    assert old.stderr.startswith("Error: The environment's step returned 4 values")
    assert len(old.stderr.splitlines()) == 1
    assert 'toys.py", line' in raises.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]


def odd_info(self, action):
    luck = int(self.np_random.integers(3))
    return SEEN, float(action), True, False, {"orders": np.zeros(luck), "note": [1, "late", {"x": None}][luck]}


@pytest.mark.parametrize(
    "results",
    [
        odd_info,
        lambda _, action: (SEEN, np.array([action], float), np.array([True]), np.False_, {}),
        lambda _, action: (1.0, Tensor(float(action)), 1, 0, None),
        lambda _, action: ([1], bool(action), True, False, {}),
    ],
    ids=["info", "arrays", "tensor", "lists"],
)
def test_what_is_legal_but_unusual_trains(results):
    kind = stepping(results)
    assert evaluated(kind, LocalRun(kind, steps=1000).advance().policy, 5).mean_return == 1


def test_normalising_observations_gets_a_warning():
    (notice,) = find(lambda: TimeLimit(NormalizeObservation(toys.Counting()), 9)).notices
    assert "statistics are not saved" in notice
    assert not find(toys.Counting).notices


class DrawsFromEverywhere(toys.Counting):
    def reset(self, *, seed=None, options=None):
        draws = np.random.random(), random.random(), self.action_space.sample(), self.np_random.random()  # noqa: NPY002
        self._state = np.float32([sum(draws), 0])
        return self._state.copy(), {}


def test_the_seed_decides_the_weights_whatever_an_environment_draws_from():
    def global_states():
        return np.random.get_state()[1].tobytes(), np.random.get_state()[2], random.getstate()  # noqa: NPY002

    hashes = []
    for seed in (1, 1, 2):
        np.random.random(), random.random()  # noqa: NPY002
        before = global_states()
        hashes.append(LocalRun(DrawsFromEverywhere, steps=600, seed=seed).advance().report.snapshot.weights_sha256)
        assert global_states() == before
    assert hashes[0] == hashes[1] != hashes[2]


def test_when_a_copy_cannot_be_made_the_others_are_closed_and_the_settings_for_one_are_given(tmp_path):
    environment = find(partial(toys.Logged, tmp_path / "log", alone=True))
    with pytest.raises(PermissionError, match=r"(?s)no licence.*envs_per_actor=1"):
        environment.make(3)
    assert (tmp_path / "log").read_text() == "+-+-+-"
