import numpy as np
import pytest

from distrib.model.acting import pick, sample_policy, thompson

ROWS = 20_000


@pytest.mark.parametrize(("kappa", "share"), [(1, 0.3), (0.5, 0.3), (0.2, 0)])
def test_tempered_thompson_sampling_takes_a_risky_action_when_its_draw_is_good_enough(kappa, share):
    """Action 0 is a sure 0. Action 1 is 1 three times in ten and else -1, so its Q is -0.4."""
    logits = np.tile(np.log(np.float32([[1e-9, 1, 1e-9], [0.7, 1e-9, 0.3]])), (ROWS, 1, 1))
    scores, values = thompson(logits, np.float32([-1, 0, 1]), kappa, np.random.default_rng(0))
    assert not values.argmax(axis=1).any()
    assert scores.argmax(axis=1).mean() == pytest.approx(share, abs=0.015)


@pytest.mark.parametrize(("settled", "first"), [(0, 0.25), (0.8, 0.85), (1, 1)])
def test_the_policy_head_is_sampled_over_the_legal_actions_unless_the_step_is_settled(settled, first):
    logits, legal = np.tile(np.log([1.0, 50, 3]), (ROWS, 1)), np.tile([True, False, True], (ROWS, 1))
    actions, log_probs = sample_policy(logits, legal, np.zeros(ROWS, int), settled, np.random.default_rng(0))
    assert np.bincount(actions, minlength=3) / ROWS == pytest.approx([first, 0, 1 - first], abs=0.015)
    np.testing.assert_allclose(np.exp(log_probs), np.where(actions == 0, first, 1 - first))


def test_a_legal_action_is_picked_even_when_no_score_is_a_number():
    assert pick(np.float32([[np.nan] * 3, [-np.inf] * 3]), np.array([[False, False, True]] * 2)).tolist() == [
        2,
        2,
    ]
