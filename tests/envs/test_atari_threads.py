"""ale-py's own vector against the wrappers that the CPU actors use."""

import os
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from distrib.envs import atari, atari_threads
from distrib.envs.apart import Apart
from distrib.envs.copies import Copies
from distrib.envs.environment import find


def test_it_shows_and_pays_what_the_wrappers_do(monkeypatch):
    """Without no-ops and sticky actions, a game has no chance in it."""
    atari.register_for("ALE/")
    monkeypatch.setattr(atari, "_MOST_NO_OPS", 0)
    spec = gym.spec("ALE/Asterix-v5")
    spec = replace(spec, kwargs=spec.kwargs | {"repeat_action_probability": 0.0}, max_episode_steps=90)
    with closing(Copies([atari.preprocessed(spec)])) as wrapped, closing(atari_threads.maker(spec, wrapped)(1)) as own:
        np.testing.assert_allclose(own.reset(0).observations, wrapped.reset(0).observations, atol=1)
        steps = []
        for actions in np.random.default_rng(0).integers(9, size=(96, 1)):
            own.send(actions)
            steps.append(got := own.step(actions))
            expected = wrapped.step(actions)
            for name in ("rewards", "terminated", "truncated"):
                assert getattr(got, name) == getattr(expected, name)
            if got.ended[0]:  # whose last frames ale-py does not draw
                assert own.measures(got.ended).keys() == wrapped.measures(got.ended).keys()
            else:
                np.testing.assert_allclose(got.view.observations, expected.view.observations, atol=1)
    assert max(step.rewards[0] for step in steps) > 1
    assert [step.truncated[0] for step in steps].index(True) == 89


def test_the_seed_decides_the_no_ops_and_the_sticky_actions():
    environment = find("ALE/Breakout-v5")
    assert environment.stepping == "threads"

    def played(seed):
        games.reset(seed)
        return [games.step(np.array([2 + step % 2])).view.observations.tobytes() for step in range(20)]

    with closing(environment.make_threaded(1)) as games:
        assert played(1) == played(1) != played(2)


def test_games_apart_play_as_they_would_alone_and_rest_when_not_wanted():
    environment = find("ALE/Breakout-v5")
    seed, actions = 2**62, np.random.default_rng(0).integers(4, size=(30, 2))
    with closing(Apart(environment.make_threaded, 2)) as both, closing(environment.make_threaded(1)) as alone:
        at_rest = both.reset(seed).observations[0]
        alone.reset(seed + 1)
        second = np.array([False, True])
        for pair in actions:
            shown = both.step(pair, second).view.observations
            np.testing.assert_array_equal(shown, [at_rest, alone.step(pair[1:]).view.observations[0]])
        frames = both.measures(np.ones(2, bool))["episode_frame_number"]
    assert frames[0] <= 30 < 4 * 30 <= frames[1]


@pytest.mark.parametrize("arguments", [{"mode": 1}, {"obs_type": "ram"}])
def test_a_game_that_it_cannot_play_keeps_to_the_wrappers(arguments):
    assert find("ALE/Pong-v5", arguments=arguments).stepping == "copies"


@pytest.mark.skipif(sys.platform != "linux", reason="the policy is Linux's")
def test_the_emulators_threads_leave_the_core_to_the_thread_that_wakes_them():
    own, environment = os.sched_getscheduler(0), find("ALE/Breakout-v5")
    before = set(Path("/proc/self/task").iterdir())
    with closing(environment.make_threaded(1)):
        policies = set()
        for thread in set(Path("/proc/self/task").iterdir()) - before:
            with suppress(ProcessLookupError):  # the thread that made the games may be ending
                policies.add(os.sched_getscheduler(int(thread.name)))
    assert os.SCHED_BATCH in policies
    assert os.sched_getscheduler(0) == own
