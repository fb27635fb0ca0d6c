"""Each controller follows its signal both ways, keeps to its bounds, and can be frozen."""

from dataclasses import replace

import numpy as np
import pytest

from distrib import isv
from distrib.isv import at
from distrib.learner.backend import Totals
from distrib.replay.pages import Behaviour
from tests.builders import make_isv
from tests.learner.laws import TD_ERRORS, NumpyLaws, laws_of

ROWS = Totals(prioritized_rows=1, fresh_rows=1, choice_rows=1, used_rows=1)
NO_ERRORS = np.full(TD_ERRORS, np.nan, np.float32)
LIGHT_TAILS = np.float32([-1, 1] * (TD_ERRORS // 2)) + np.linspace(0, 1, TD_ERRORS, dtype=np.float32)
HEAVY_TAILS = np.float32([0] * (TD_ERRORS - 2) + [-5, 5])


def measured(**totals):
    return replace(ROWS, **totals), NO_ERRORS, Behaviour()


def behaved(**sums):
    return Totals(), NO_ERRORS, Behaviour(steps=160, **sums)


# controller: a start between its bounds, what raises it, what lowers it
DRIVES = {
    "gamma": (0.98, behaved(episodes=1, episode_steps=500), behaved(episodes=1, episode_steps=10)),
    "tau": (0.05, measured(td_error=1, target_gap=9), measured(td_error=1, target_gap=0.01)),
    "ppo_clip": (0.2, measured(policy_kl=0.001), measured(policy_kl=0.9)),
    "entropy": (0.01, measured(policy_entropy=0.01), measured(policy_entropy=1)),
    "rollout_steps": (48, measured(outside_clip=0), measured(outside_clip=0.9)),
    "per_alpha": (0.6, (Totals(), HEAVY_TAILS, Behaviour()), (Totals(), LIGHT_TAILS, Behaviour())),
    "reward_scale": (1, behaved(return_high=0.01), behaved(return_low=-100)),
    "ppo_ratio_clamp": (3, measured(log_ratio_square=1), measured(log_ratio_square=0.001)),
    "gate_threshold": (
        0.5,
        behaved(market_steps=1600, closed_trades=900),
        behaved(market_steps=16000, closed_trades=1),
    ),
    "q_distill_lambda": (1, measured(distill_kl=1), measured(distill_kl=0.01)),
    "random_share": (
        0.1,
        behaved(episodes=2, episode_returns=-400, episode_squares=2 * 200**2, return_high=1),
        behaved(episodes=2, episode_returns=-350, episode_squares=200**2 + 150**2, return_high=1),
    ),
    "kappa": (
        1,
        behaved(thompson_actions=100, non_greedy_actions=0),
        behaved(thompson_actions=100, non_greedy_actions=50),
    ),
}
STEERED = [controller for controller in isv.CONTROLLERS if controller.name in DRIVES]
each_controller = pytest.mark.parametrize("controller", STEERED, ids=lambda controller: controller.name)


@pytest.fixture
def laws(device_or_none):
    return laws_of(device_or_none)


def after(laws, drive, times, **slots):
    values = make_isv(**{"gate_warmup": 0, **slots})
    laws.control(values, *drive, times=times)
    return isv.named(values)


@each_controller
def test_a_knob_follows_its_signal_both_ways(laws, controller):
    start, up, down = DRIVES[controller.name]
    raised, lowered = (after(laws, drive, 10, **{controller.name: start}) for drive in (up, down))
    for knob in controller.knobs:
        assert lowered[knob.name] < start < raised[knob.name]


@each_controller
def test_a_knob_stops_at_its_bounds(laws, controller):
    start, up, down = DRIVES[controller.name]
    low, high = start * 0.99999, start * 1.00001
    slots = {
        controller.name: start,
        "entropy_target": 0.1,  # these two signals are at most 1, and only one far above its target reaches a bound
        "rollout_steps_target": 0.1,
        **{bound: end for knob in controller.knobs for bound, end in zip(knob.bounds, (low, high), strict=True)},
    }
    for knob in controller.knobs:
        assert after(laws, up, 9, **slots)[knob.name] == pytest.approx(high, rel=1e-6)
        assert after(laws, down, 9, **slots)[knob.name] == pytest.approx(low, rel=1e-6)


@each_controller
def test_a_frozen_knob_holds_while_its_signal_is_still_measured(laws, controller):
    start, up, _ = DRIVES[controller.name]
    values = after(laws, up, 5, **{controller.name: start, controller.frozen: 1})
    assert [values[knob.name] for knob in controller.knobs] == [start] * len(controller.knobs)
    assert values[controller.signal] != isv.BY_NAME[controller.signal].default


@pytest.mark.parametrize("total", [None, np.nan, np.inf])
def test_a_signal_that_is_absent_or_not_finite_holds_its_knob(laws, total):
    names = (
        "td_error",
        "target_gap",
        "policy_kl",
        "policy_entropy",
        "outside_clip",
        "log_ratio_square",
        "distill_kl",
        "ppo_loss",
    )
    totals = Totals() if total is None else replace(ROWS, **dict.fromkeys(names, total))
    starts = {name: drive[0] for name, drive in DRIVES.items()}
    values = after(laws, (totals, NO_ERRORS, Behaviour()), 3, **starts)
    assert {name: values[name] for name in starts} == starts
    assert np.isfinite(list(values.values())).all()


def test_a_band_law_rests_near_its_target_and_steps_by_a_fifth_of_a_percent(laws):
    """Its target is 60 in 1,000, and 160 steps count as ten."""
    within, below = (behaved(thompson_actions=1000, non_greedy_actions=count) for count in (41, 39))
    assert after(laws, within, 1, kappa=1)["kappa"] == 1
    assert after(laws, below, 1, kappa=1)["kappa"] == pytest.approx(1.002**10)


@pytest.mark.parametrize(("signal", "goal"), [(0, 0.1), (0.1, 10**-0.6), (0.2, 1), (0.6, 10**0.8), (1e30, 10)])
def test_a_proportional_law_settles_where_its_signal_says_from_either_side(laws, signal, goal):
    for start in (0.1, 10):
        values = after(laws, measured(distill_kl=signal), 8, q_distill_lambda=start, band_step=2)
        assert values["q_distill_lambda"] == pytest.approx(goal, rel=1e-4)


def test_a_proportional_law_steps_by_a_fifth_of_a_percent_and_a_least_of_zero_does_not_sink_it(laws):
    assert after(laws, measured(distill_kl=1), 3)["q_distill_lambda"] == pytest.approx(1.002**3)
    values = after(laws, measured(policy_entropy=0.5), 8, entropy_min=0, band_step=2)
    assert values["entropy"] == pytest.approx(3e-4, rel=1e-4)


def test_the_horizon_moves_a_tenth_of_a_percent_an_update(laws):
    assert 1 / (1 - after(laws, DRIVES["gamma"][1], 10, gamma=0.98)["gamma"]) == pytest.approx(50 * 1.001**10, rel=1e-4)


@pytest.mark.parametrize(("returns", "variety"), [([0, 0], 0), ([-7, -7], 0), ([-3, 3], 1), ([1e-9, 7e-9], 0.6)])
def test_the_variety_of_returns_has_no_unit(laws, returns, variety):
    drive = behaved(episodes=2, episode_returns=sum(returns), episode_squares=np.dot(returns, returns))
    assert after(laws, drive, 3)["return_variety"] == pytest.approx(variety, abs=1e-3)


def test_the_first_reward_sets_the_scale_and_later_ones_move_it_slowly(laws):
    values = make_isv(reward_scale_headroom=1.25)
    laws.control(values, *behaved())
    assert values[at.reward_scale] == 1
    laws.control(values, *behaved(return_high=8))
    assert values[at.reward_scale] == pytest.approx(0.1)
    laws.control(values, *behaved(return_high=800))
    assert values[at.reward_scale] == pytest.approx(0.1 / 1.02)
    assert (values[at.v_min], values[at.v_max]) == (-1, 1)  # though 800 × the lagging scale is 78


def test_the_support_widens_to_hold_the_returns_and_never_narrows(laws):
    values = make_isv(reward_scale_frozen=1, return_decay=0.5)
    laws.control(values, *behaved(return_high=30, return_low=-4))
    laws.control(values, *behaved(return_high=2), times=3)
    assert values[at.return_peak] == 2
    assert (values[at.v_min], values[at.v_max]) == (-4, 30)
    assert after(laws, behaved(return_high=30), 1, reward_scale_frozen=1, support_frozen=1)["v_max"] == 1


@pytest.mark.parametrize(
    ("steps", "in_flight", "factor"), [(160, 2, 1.002**10), (10**6, 2, 1.2**0.5), (10**6, 40, 1.2**0.025)]
)
def test_kappa_steps_with_experience_and_only_so_far_over_the_lag(laws, steps, in_flight, factor):
    drive = (
        Totals(),
        NO_ERRORS,
        Behaviour(steps=steps, thompson_actions=10, market_steps=steps, closed_trades=steps),
    )
    values = after(laws, drive, 1, kappa=1, chunks_in_flight=in_flight, gate_adjust=1 / 1.002, trade_rate=1)
    assert values["kappa"] == pytest.approx(factor, rel=1e-5)
    assert values["gate_long"] == pytest.approx(0.5 * factor, rel=1e-5)


def test_the_fused_launch_follows_numpy_through_a_random_run(device):
    rng, kernels = np.random.default_rng(0), laws_of(device)
    got, expected = (make_isv(gate_warmup=5, mean_novelty=0.1, planned_updates=100) for _ in range(2))
    for _ in range(60):
        totals = replace(
            Totals(*rng.lognormal(-1, 1, 20)), prioritized_rows=3, fresh_rows=2, choice_rows=2, used_rows=5
        )
        behaviour = Behaviour(
            300,
            2,
            rng.uniform(20, 900),
            1,
            rng.lognormal(),
            -rng.lognormal(),
            200,
            rng.integers(90),
            300,
            rng.integers(99),
            episode_squares=rng.uniform(1, 9),
            early_returns=0.5,
            early_squares=rng.uniform(1, 2),
            early_products=rng.uniform(-1, 0),
            steady_returns=0.4,
            steady_squares=rng.uniform(1, 2),
            steady_products=rng.uniform(-1, 0),
            episode_rewards=rng.integers(8),
        )
        drive = (
            totals,
            np.float32(rng.laplace(size=TD_ERRORS)),
            behaviour if rng.random() < 0.4 else Behaviour(),
        )
        kernels.control(got, *drive)
        NumpyLaws().control(expected, *drive)
    assert isv.named(got) == pytest.approx(isv.named(expected), rel=1e-4)
