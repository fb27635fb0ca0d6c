"""Each knob that the update reads has its effect there. The actors' knobs are tested with the actors."""

import numpy as np
import pytest

from distrib.isv import at
from distrib.replay.pages import Behaviour
from tests.builders import filled, make_shapes, make_state, random_pages, relative_error
from tests.learner.peek import tree_levels, update_and_peek

SHAPES = make_shapes(batch=64)
NETWORK = SHAPES.network


@pytest.fixture
def updated(make_backend):
    def run(**slots):
        backend = make_backend(SHAPES, make_state(SHAPES, **slots))
        filled(backend, SHAPES, random_pages(SHAPES.page_format, SHAPES.pool_pages))
        return backend, update_and_peek(backend)

    return run


def policy_part(gradient):
    return NETWORK.parameters(gradient).head_weight[:, NETWORK.value_outputs :]


@pytest.mark.parametrize("gamma", [0.5, 0.9])
def test_gamma_discounts(updated, gamma):
    _, batch = updated(gamma=gamma)
    assert np.unique(batch.discounts[batch.valid]) == pytest.approx([0, gamma**3, gamma**2, gamma])


def test_reward_scale_scales_returns(updated):
    np.testing.assert_allclose(updated(reward_scale=0.25)[1].returns, updated()[1].returns / 4, atol=1e-7)


@pytest.mark.parametrize("tau", [0.02, 0.5])
def test_tau_is_how_far_the_target_moves(updated, tau):
    before, state = make_state(SHAPES).target, updated(tau=tau)[0].state()
    assert relative_error(state.target - before, tau * (state.weights - before)) < 1e-3


@pytest.mark.parametrize("alpha", [0.3, 1])
def test_per_alpha_is_the_exponent_of_priorities(updated, alpha):
    backend, batch = updated(per_alpha=alpha)
    rows = batch.rows[: SHAPES.prioritized_rows]
    errors = backend.errors(0, SHAPES.pool_pages).result().ravel()[rows]
    np.testing.assert_allclose(tree_levels(backend)[0][rows], (errors + 0.001) ** alpha, rtol=1e-4)


@pytest.mark.parametrize(
    ("knob", "low", "high"),
    [("ppo_clip", 0.05, 0.9), ("ppo_ratio_clamp", 1.05, 10), ("entropy", 0, 3), ("q_distill_lambda", 0, 3)],
)
def test_a_policy_knob_changes_the_policy_head_and_nothing_else(updated, knob, low, high):
    first, second = (
        updated(**{"q_distill_lambda": 0, "ppo_clip": 9, knob: value})[1].gradient for value in (low, high)
    )
    assert relative_error(policy_part(first), policy_part(second)) > 0.1
    policy_part(first)[:] = policy_part(second)[:] = 0
    np.testing.assert_array_equal(first[: -NETWORK.actions], second[: -NETWORK.actions])


def test_the_support_decides_what_is_clipped(updated):
    assert updated(v_min=-0.1, v_max=0.1)[0].state().isv[at.clipped_mass] > 0.3
    assert updated(v_min=-50, v_max=50, gap_widening=0)[0].state().isv[at.clipped_mass] < 1e-6


def test_the_gradient_is_clipped_to_its_norm(updated):
    assert np.linalg.norm(updated(gradient_clip=0.01)[0].state().first_moment) == pytest.approx(0.001, rel=1e-3)


def test_weight_decay_shrinks_the_matrices_and_nothing_else(updated):
    before = NETWORK.tensors(make_state(SHAPES).weights)
    plain, decayed = (updated(weight_decay=decay, learning_rate=0.1)[0].state().weights for decay in (0, 0.5))
    for name, lost in NETWORK.tensors(plain - decayed).items():
        np.testing.assert_allclose(lost, 0.05 * before[name] * (lost.ndim == 2), atol=1e-6, err_msg=name)


def valuing_0_0_1(**slots):
    """A state whose networks give the three actions those values, whatever they see."""
    state = make_state(SHAPES, **slots)
    for weights in (state.weights, state.target):
        NETWORK.parameters(weights).head_weight[:] = 0
        NETWORK.parameters(weights).head_bias[[5, 11 + 5, 22 + 10]] = 30
    return state


@pytest.mark.parametrize(
    ("action", "best_is_legal", "slots", "td_error"),
    [
        (0, True, {}, 0.75),
        (0, True, {"gap_limit": 0.2}, 0.3),
        (0, True, {"gap_warmup": 5}, 0.15),
        (0, False, {}, 0),
        (2, True, {}, 1),
    ],
)
def test_a_target_loses_a_share_of_its_gap_to_the_best_action(make_backend, action, best_is_legal, slots, td_error):
    """Every step ends its episode and pays nothing."""
    state, pages = valuing_0_0_1(gap_widening=0.75, **{"gap_limit": 1} | slots), random_pages(SHAPES.page_format, 4)
    pages["actions"], pages["rewards"], pages["terminated"] = action, 0, True
    pages["legal"], pages["legal"][..., 2] = True, best_is_legal
    backend = make_backend(SHAPES, state)
    filled(backend, SHAPES, pages)
    backend.update(1, Behaviour())
    assert backend.state().isv[at.td_error] == pytest.approx(td_error, abs=1e-4)


def test_an_illegal_action_is_never_the_target(make_backend):
    """Action 2 is worth far more, and is illegal wherever a return bootstraps."""
    state, td_errors = valuing_0_0_1(gap_widening=0), []
    for legal in (False, True):
        pages = random_pages(SHAPES.page_format, 4)
        pages["actions"], pages["rewards"], pages["legal"], pages["legal"][..., 2] = 0, 0, True, legal
        backend = make_backend(SHAPES, state)
        filled(backend, SHAPES, pages)
        backend.update(1, Behaviour())
        td_errors.append(backend.state().isv[at.td_error])
    assert td_errors[0] < 1e-4
    assert td_errors[1] > 0.5


@pytest.mark.parametrize(
    ("planned", "cooldown", "share"), [(0, 0.5, 1), (10, 0.5, 1), (2, 0, 1), (2, 1, 0.5), (1, 1, 0.02)]
)
def test_the_step_size_falls_over_the_last_share_of_the_planned_updates(updated, planned, cooldown, share):
    state = updated(planned_updates=planned, cooldown=cooldown, weight_decay=0)[0].state()
    assert np.abs(state.weights - make_state(SHAPES).weights).max() == pytest.approx(0.001 * share, rel=0.02)


def test_the_step_size_counts_the_offset_of_a_resume_among_the_updates(updated):
    state = updated(planned_updates=1000, cooldown=1, update_offset=749, weight_decay=0)[0].state()
    assert np.abs(state.weights - make_state(SHAPES).weights).max() == pytest.approx(0.001 / 4, rel=0.02)
