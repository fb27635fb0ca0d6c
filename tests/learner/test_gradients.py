"""The NumPy gradients against finite differences of the losses, written out plainly in float64."""

import numpy as np
import pytest

from distrib.isv import at
from distrib.learner.cpu.projection import project
from distrib.learner.cpu.sample import draw_rows, gather
from distrib.learner.cpu.update import CpuBackend, differentiate
from tests.builders import filled, make_shapes, make_state, random_pages


def log_softmax(logits, legal=True):
    logits = np.where(legal, logits, -1e9)
    logits = logits - logits.max(axis=-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))


def objective_at(network, start, target, batch, isv):
    """The loss as a function of the weights, with everything that has no gradient held at `start`."""
    each, split, (legal, next_legal) = np.arange(len(batch.rows)), len(batch.importance), batch.legal
    atoms = np.linspace(isv[at.v_min], isv[at.v_max], network.atoms)
    before, after = batch.observations

    def forward(weights, inputs):
        return network.forward(network.parameters(weights), inputs)

    held = forward(start, before)
    q = np.exp(log_softmax(held.value_logits)) @ atoms
    best = np.where(next_legal, np.exp(log_softmax(forward(start, after).value_logits)) @ atoms, -9).argmax(axis=1)
    shortfall = np.where(legal, q, -9).max(axis=1) - q[each, batch.actions]
    goal = project(
        np.exp(log_softmax(forward(target, after).value_logits[each, best])),
        batch.returns - isv[at.gap_widening] * shortfall.clip(0, isv[at.gap_limit] * np.ptp(atoms)),
        batch.discounts,
        atoms[0],
        atoms[-1],
    ).mass
    advantage = (goal @ atoms - (np.exp(log_softmax(held.policy_logits, legal)) * q).sum(axis=1)) / isv[
        at.advantage_square
    ] ** 0.5
    gaps = [
        (max(row[ok]) - row[ok]).sum() / (ok.sum() - 1)
        for row, ok in zip(q[batch.valid], legal[batch.valid], strict=True)
        if ok.sum() > 1
    ]
    teacher = np.exp(log_softmax(q / (isv[at.distill_temperature] * np.mean(gaps)), legal))
    fresh = batch.valid & (each >= split)

    def objective(weights):
        parameters = network.parameters(weights)
        value = -(goal * log_softmax(forward(weights, before).value_logits[each, batch.actions])).sum(axis=1)
        policy_logits = (held.traces[-1].output @ parameters.head_weight + parameters.head_bias)[
            :, network.trunk_outputs :
        ]
        log_pi = log_softmax(policy_logits, legal)
        ratio = np.minimum(
            np.exp(log_softmax(policy_logits, legal & ~batch.gated)[each, batch.actions] - batch.log_probs),
            isv[at.ppo_ratio_clamp],
        )
        ppo = -np.minimum(ratio * advantage, ratio.clip(1 - isv[at.ppo_clip], 1 + isv[at.ppo_clip]) * advantage)
        entropy = -(np.exp(log_pi) * log_pi).sum(axis=1)
        distill = -(teacher * log_pi).sum(axis=1)
        policy = (ppo - isv[at.entropy] * entropy)[fresh].mean() + isv[at.q_distill_lambda] * distill[
            batch.valid
        ].mean()
        if network.forecast_bins:
            surprise = -log_softmax(forward(weights, before).forecast_logits)[each, batch.labels.astype(int) - 1]
            value += isv[at.forecast_weight] * surprise * (batch.labels > 0)
        return batch.importance @ value[:split] + policy

    return objective


@pytest.mark.parametrize(
    ("hidden", "bins", "image"), [((6,), 0, None), ((7, 5, 4), 7, None), ((6,), 0, (2, 7, 8)), ((6,), 0, (2, 47, 45))]
)
def test_numpy_gradients_match_finite_differences(hidden, bins, image):
    shapes = make_shapes(inputs=3, hidden=hidden, atoms=5, batch=40 if image else 200, bins=bins, image=image)
    network, state = (
        shapes.network,
        make_state(shapes, entropy=0.2, forecast_weight=0.6, ppo_clip=0.3, ppo_ratio_clamp=1.5, q_distill_lambda=0.7),
    )
    backend = CpuBackend(shapes, state, 0)
    filled(backend, shapes, random_pages(shapes.page_format, shapes.pool_pages, bins=bins))
    batch = gather(backend.pool, shapes, draw_rows(backend.pool, shapes, 0, 1), state.isv, state.scales)
    weights, target, isv = (np.float64(array) for array in (state.weights, state.target, state.isv))

    gradient = np.zeros_like(weights)
    with np.errstate(all="ignore"):
        result = differentiate(
            network, *map(network.parameters, (weights, target)), batch, isv, network.parameters(gradient)
        )
    assert 0 < result.totals.outside_clip < result.totals.fresh_rows

    objective = objective_at(network, weights, target, batch, isv)
    rng, step = np.random.default_rng(0), 1e-7
    for name, places in network.tensors(np.arange(network.size)).items():
        for place in rng.permutation(places.ravel())[: 6 if image else None]:
            nudge = step * (np.arange(network.size) == place)
            difference = (objective(weights + nudge) - objective(weights - nudge)) / (2 * step)
            assert gradient[place] == pytest.approx(difference, rel=1e-4, abs=1e-6), name


def factorised_objective_at(network, start, target, batch, isv):
    """The value loss of an action with several dimensions, a row and a dimension at a time."""
    atoms = np.linspace(isv[at.v_min], isv[at.v_max], network.atoms)
    dimensions = np.split(np.arange(sum(network.counts)), np.cumsum(network.counts)[:-1])
    (before, after), (legal, next_legal) = batch.observations, batch.legal

    def log_mass(weights, inputs):
        return log_softmax(network.forward(network.parameters(weights), inputs).value_logits)

    q, next_q = (np.exp(log_mass(start, inputs)) @ atoms for inputs in (before, after))
    next_mass = np.exp(log_mass(target, after))
    goals = np.zeros_like(next_mass)
    for row, importance in enumerate(batch.importance):
        best = [max(columns[next_legal[row, columns]], key=next_q[row].item) for columns in dimensions]
        gaps = np.array([q[row, columns[legal[row, columns]]].max() for columns in dimensions])
        gaps -= q[row, batch.actions[row]]
        penalties = isv[at.gap_widening] * gaps.clip(0, isv[at.gap_limit] * np.ptp(atoms))
        for dimension, columns in enumerate(dimensions):
            shift = np.delete(gaps - penalties, dimension).sum() - penalties[dimension]
            moved = next_mass[row, best].mean(axis=0)[None], batch.returns[[row]] + shift, batch.discounts[[row]]
            reach = 1 + isv[at.action_blur] * (len(columns) - 1) * network.ordered[dimension]
            shares = (1 - np.abs(columns - batch.actions[row, dimension]) / reach).clip(0) / reach
            goals[row, columns] = importance * shares[:, None] * project(*moved, atoms[0], atoms[-1]).mass
    return lambda weights: -(goals * log_mass(weights, before)).sum() / len(dimensions)


@pytest.mark.parametrize("ordered", [(False, False, False), (True, False, True)])
def test_factorised_gradients_match_finite_differences(ordered):
    shapes = make_shapes(inputs=3, hidden=(6,), atoms=5, batch=60, counts=(7, 2, 4), ordered=ordered)
    network, state = shapes.network, make_state(shapes, action_blur=0.4, gap_limit=0.05)
    backend = CpuBackend(shapes, state, 0)
    filled(backend, shapes, random_pages(shapes.page_format, shapes.pool_pages, counts=network.counts))
    batch = gather(backend.pool, shapes, draw_rows(backend.pool, shapes, 0, 1), state.isv, state.scales)
    weights, target, isv = (np.float64(array) for array in (state.weights, state.target, state.isv))

    gradient = np.zeros_like(weights)
    with np.errstate(all="ignore"):
        differentiate(network, *map(network.parameters, (weights, target)), batch, isv, network.parameters(gradient))
    objective, nudges = factorised_objective_at(network, weights, target, batch, isv), 1e-6 * np.eye(network.size)
    differences = [(objective(weights + nudge) - objective(weights - nudge)) / 2e-6 for nudge in nudges]
    assert np.abs(gradient).max() > 1e-3
    assert gradient == pytest.approx(differences, rel=1e-4, abs=1e-6)
