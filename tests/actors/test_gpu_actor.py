"""The GPU actor's kernels against the NumPy actor."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from distrib.actors.actor import Actor
from distrib.model.acting import log_policy
from distrib.model.argmax import expected_values, softmax, support
from distrib.replay.pages import StackBroken
from tests.actors.gpu_rig import Mixed, Rig, assert_writes_what_the_numpy_actor_would, masked, stacked, vector_of
from tests.toys import Counting, changing_stack, spot_and_numbers


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (masked, {}),
        (vector_of(Mixed, AutoresetMode.SAME_STEP), {}),
        (stacked, {}),
        (vector_of(Counting, AutoresetMode.SAME_STEP), {"memory": True, "page_steps": 1}),
    ],
    ids=["masked", "same-step", "stacked", "memory"],
)
def test_its_pages_and_sums_are_those_of_the_numpy_actor(device, env, settings):
    assert_writes_what_the_numpy_actor_would(Rig(device, env, **settings))


def test_a_stack_that_stops_being_one_is_noticed(device):
    rig = Rig(device, lambda: changing_stack(after=70))
    rig.rollout(rig.snapshot(), 1)
    for env in rig.actor._groups[0]._stepper._batch.envs:
        env.func = lambda frames: frames[::-1]
    with pytest.raises(StackBroken):
        rig.rollout(rig.snapshot(), 1)


@pytest.mark.parametrize(
    ("env", "envs"), [(masked, 5), (stacked, 5), pytest.param(spot_and_numbers, 19, marks=pytest.mark.soak)]
)
def test_greedy_actions_and_log_probabilities_are_those_of_numpy(device, env, envs):
    rig = Rig(device, env, envs)
    snapshot, network, choices = rig.snapshot(kappa=0, random_share=0), rig.network, rig.network.choices
    pages = rig.rollout(snapshot, 2).pages
    page, step = np.nonzero(pages["valid"])
    inputs = snapshot.scales.apply(rig.spec.page_format.observations(pages, page, step))
    outputs = network.forward(network.parameters(snapshot.weights), inputs)
    legal, actions = pages["legal"][page, step], pages["actions"][page, step].reshape(len(page), -1)
    assert np.take_along_axis(legal, actions, 1).all()

    values = expected_values(softmax(outputs.value_logits), support(snapshot.isv, network.atoms))
    best = np.maximum.reduceat(np.where(legal, values, -np.inf), choices.firsts, axis=1)
    by_policy = pages["by_policy"][page]
    assert (best - np.take_along_axis(values, actions, 1))[~by_policy].max() < 0.003
    assert values.std(axis=0).mean() > 0.01
    if network.has_policy_head:
        log_probs = np.take_along_axis(log_policy(outputs.policy_logits, legal), actions, 1)[:, 0]
        np.testing.assert_allclose(pages["log_probs"][page, step], log_probs * by_policy, atol=0.01)


def test_each_dimension_explores_as_in_the_numpy_actor(device):
    rig = Rig(device, masked)
    snapshot = rig.snapshot(kappa=0.2, random_share=0.4, random_hold=5)
    twin = Actor(rig.environment, replace(rig.spec, envs=40), 0, np.random.SeedSequence(1))

    def shares(chunk):
        actions, sums = chunk.pages["actions"], chunk.behaviour
        taken = np.bincount(actions.ravel(), minlength=rig.network.actions) / actions[..., 0].size
        held = np.mean(actions[:, 1:] == actions[:, :-1], axis=(0, 1))
        agreeing = np.mean((actions[:, 1:] == actions[:, :-1])[..., 2:].all(axis=2))
        return [*taken, *held, agreeing, *np.array([sums.thompson_actions, sums.non_greedy_actions]) / 4 / sums.steps]

    rig.rollout(snapshot, 20)  # its sums must not count again
    np.testing.assert_allclose(shares(rig.rollout(snapshot, 100)), shares(twin.rollout(snapshot, 40)), atol=0.05)


@pytest.mark.parametrize("kind", ["numpy", "kernels"])
def test_as_the_search_ends_a_share_of_all_steps_is_greedy_outright(device, kind):
    rig = Rig(device, stacked)
    actor = rig if kind == "kernels" else Actor(rig.environment, rig.spec, 0, np.random.SeedSequence(1))
    snapshot, network = rig.snapshot(random_share=1, random_hold=1, settling=0.8, search_left=0.25), rig.network
    pages = actor.rollout(snapshot, 80).pages
    page, step = np.nonzero(pages["valid"])
    inputs = snapshot.scales.apply(rig.spec.page_format.observations(pages, page, step))
    outputs = network.forward(network.parameters(snapshot.weights), inputs)
    values = expected_values(softmax(outputs.value_logits), support(snapshot.isv, network.atoms))
    actions, by_policy = pages["actions"][page, step], pages["by_policy"][page]
    is_best = actions == values.argmax(axis=1)
    assert is_best[~by_policy].mean() == pytest.approx(0.6 + 0.4 / network.actions, abs=0.05)

    chances = 0.4 * softmax(outputs.policy_logits)[np.arange(len(actions)), actions] + 0.6 * is_best
    is_clear = by_policy & (np.diff(np.sort(values))[:, -1] > 0.003)
    assert 0.6 < is_best[is_clear].mean() < 1
    np.testing.assert_allclose(np.exp(pages["log_probs"][page, step])[is_clear], chances[is_clear], atol=0.01)


def test_the_seed_decides_the_pages(device):
    first, again, other = (Rig(device, masked, seed=seed) for seed in (1, 1, 2))
    pages = [rig.rollout(rig.snapshot(), 2).pages["actions"].tolist() for rig in (first, again, other)]
    assert pages[0] == pages[1] != pages[2]
