"""Memory: the traces, and that actors, evaluations, policies and ONNX all keep the same ones."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import distrib
from benchmarks.learning.probes import TMaze
from distrib import DistribError, load_policy
from distrib.actors.actor import Actor
from distrib.model.memory import LAGS, RATES
from distrib.model.policy import save_policy
from tests.local_run import LocalRun, evaluated
from tests.marks import soak
from tests.model.stages import ACTION_SPACES, Served, Strict, untrained
from tests.model.test_actions import QUICK

CASES = {  # observations, and the kind of actions
    "numbers": (spaces.Box(100, 101, (3,)), "Discrete"),
    "category": (spaces.Discrete(5), "few combinations"),
    "wide": (spaces.Box(-1, 1, (300,)), "64 dimensions"),
    "mixed": (spaces.Dict(a=spaces.MultiBinary(3), b=spaces.Box(-9, 9, (2,))), "nested"),
    "picture": (spaces.Box(0, 255, (40, 40, 3), np.uint8), "one number"),
    "grid": (spaces.Dict(map=spaces.Box(0, 1, (2, 8, 8)), fuel=spaces.Box(0, 50, (1,))), "Discrete"),
}


def maker(case):
    observations, kind = CASES[case]
    return partial(Strict, ACTION_SPACES[kind], observations)


def test_traces_are_the_last_steps_their_decaying_sums_and_the_first_step():
    traces = untrained(partial(Strict, spaces.Discrete(2), spaces.Discrete(3)), memory=True)._traces
    rng, state, history, last_action = np.random.default_rng(0), traces.blank(1), [np.zeros(5)] * LAGS, np.zeros(2)
    for _ in range(20):
        observation, action = np.eye(3)[rng.integers(3)], rng.integers(2, size=1)
        inputs, state = traces.observe(state, observation[None])
        history.insert(0, np.concatenate([observation, last_action]))
        sums = [np.sqrt(rate) / 2 * (1 - rate) ** np.arange(len(history)) @ history for rate in RATES[:-1]]
        sums.append(history[-LAGS - 1])  # the first step
        np.testing.assert_allclose(inputs[0], np.concatenate([*history[: LAGS + 1], *sums]), atol=1e-6)
        traces.note_actions(state, action)
        last_action = np.eye(2)[action[0]]


def test_the_traces_of_a_wide_observation_are_bounded():
    sizes = [untrained(partial(Strict, spaces.Discrete(2), spaces.Box(0, 1, (n,))), memory=True) for n in (300, 3000)]
    assert sizes[1]._network.inputs - sizes[0]._network.inputs == 2700


@pytest.mark.parametrize("case", CASES)
def test_a_saved_and_an_exported_policy_remember_alike_and_forget_at_a_reset(tmp_path, case):
    save_policy(untrained(maker(case), memory=True), tmp_path / "policy.safetensors")
    env, served, first_values = maker(case)(), Served(load_policy(tmp_path), tmp_path), []
    for _ in range(2):
        served.reset()
        first, _ = observation, _ = env.reset(seed=0)
        first_values.append(served.policy.values(first))
        for _ in range(env.length):
            observation, *_ = env.step(served.act(observation))
        assert np.abs(served.policy.values(first) - first_values[-1]).max() > 1e-3
    np.testing.assert_array_equal(*first_values)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("case", ["numbers", "picture", "grid"])
def test_the_replay_holds_what_a_policy_would_have_seen(case, mode):
    played = []

    class Recorded(gym.Wrapper):
        def reset(self, **arguments):
            result = self.env.reset(**arguments)
            played.append(result[0])
            return result

        def step(self, action):
            result = self.env.step(action)
            played.append(result[0])
            return result

    def make(num_envs=1):
        return gym.vector.SyncVectorEnv([lambda: Recorded(maker(case)())] * num_envs, autoreset_mode=mode)

    run = LocalRun(make, memory=True, actors=1, envs_per_actor=1, steps=1000)
    spec, snapshot = run.plan.actor, run.advance(1).report.snapshot
    played.clear()
    actor = Actor(run.environment, spec, 0, np.random.SeedSequence(0))
    pages = actor.rollout(snapshot, 2).pages
    traces = run.policy._traces
    for row in range(32):
        page, step = np.divmod([row], 16)
        if row % 8 == 0:  # seven steps, and the last observation
            state = traces.blank(1)
        inputs, state = traces.observe(state, spec.spaces.encode(played[row], ()))
        np.testing.assert_allclose(spec.page_format.observations(pages, page, step), inputs, atol=1e-5)
        traces.note_actions(state, pages["actions"][page, step])


def test_each_row_of_a_batch_has_its_own_memory():
    batched, single = (untrained(maker("numbers"), memory=True) for _ in range(2))
    observations = np.random.default_rng(0).uniform(100, 101, (12, 3, 3))
    actions = []
    for step, batch in enumerate(observations):
        batched.reset([False, step == 5, False])
        actions.append(batched.act_batch(batch))
    for row in range(3):
        single.reset()
        for step, batch in enumerate(observations):
            if (row, step) == (1, 5):
                single.reset()
            assert single(batch[row]) == actions[step][row]
        np.testing.assert_allclose(single._state[0], batched._state[row], atol=1e-6)
    with pytest.raises(DistribError, match=r"remembers 3 environments, and was given 1. Call reset\(\)"):
        batched.act(observations[0, 0])


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "least", "most"), [(True, 0.95, 1), soak(False, 0, 0.65)])
def test_it_learns_what_only_memory_can(memory, least, most):
    make = partial(TMaze, 6)
    policy = LocalRun(make, steps=15_000, memory=memory).advance().policy
    assert least < evaluated(make, policy, 100).mean_return <= most


def test_a_run_with_memory_resumes_and_reports(tmp_path):
    make = maker("grid")
    first = distrib.train(make, steps=2300, memory=True, out=tmp_path, **QUICK)
    with pytest.raises(DistribError, match="'memory' cannot change"):
        distrib.resume(first, env=make, memory=False)
    assert distrib.resume(first, env=make, steps=3000).updates > first.updates > 0
    assert distrib.evaluate(first, make, 2).episodes == 2
    page = distrib.report(first).read_text()
    assert "observation.fuel" in page
    assert "observation.memory" not in page
