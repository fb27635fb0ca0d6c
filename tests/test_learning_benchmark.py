import numpy as np
import pytest

from benchmarks.learning import summary, trials
from benchmarks.learning.suite import HELD_OUT, TASKS, VARIANT_GROUPS, settings_of
from distrib import isv
from distrib.settings import checked
from tests.local_run import LAPTOP

SMALL = "hidden=32,32+batch=32+replay_ratio=4+learning_starts=256"


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert summary.interquartile_mean(np.array([100, 2, 1, -100.0])) == 1.5
    assert summary.interquartile_mean(np.array([0, 1, 2, 6, 100.0])) == pytest.approx((0.75 * 1 + 2 + 0.75 * 6) / 2.5)


def test_intervals_come_from_the_seeds_and_not_from_the_gaps_between_tasks():
    assert summary.interval([[0] * 5, [1] * 5]) == (0.5, 0.5, 0.5)
    rng = np.random.default_rng(0)
    found = [summary.interval(rng.normal(size=(2, 10))) for _ in range(60)]
    assert 0.8 < np.mean([low < 0 < high for _, low, high in found]) < 1


@pytest.mark.parametrize("variant", VARIANT_GROUPS["constants"] + VARIANT_GROUPS["ablations"])
def test_every_variant_is_a_valid_setting(variant):
    assert checked(settings_of(variant)).isv_changes()


def test_the_time_that_a_knob_spends_at_each_bound_is_counted():
    marks = [isv.named(isv.defaults()) | {"tau": tau, "tau_min": 0.1, "tau_max": 0.3} for tau in (0.1, 0.1, 0.2, 0.3)]
    results = [trials.Result("CartPole", "on", 0, 1, 0, [0], 0, 0, marks)]
    assert "| tau | 50%, 25% |" in summary.bounds_table(results)


def test_a_seed_that_fails_shows_in_the_share_and_as_the_worst():
    def runs(task, variant, finals, training=0):
        return [trials.Result(task, variant, seed, 1, it, [it], training, 0, []) for seed, it in enumerate(finals)]

    results = runs("CartPole", "on", [500, 500, 500, 500, 10]) + runs("Taxi", "on", [9, 7])
    results += runs("Asterix", "on", [50], training=37) + runs("CartPole", "sb3:PPO", [500, 400])
    assert "| on | 5 of 8, 62% | 1 of 2, 50% | 5 of 8, 62% |" in summary.headline(results)
    assert "| sb3:PPO | 1 of 2, 50% |  | 4 of 5, 80% |  |  |" in summary.headline(results)
    assert "| CartPole | on | 495 | 402 | 10 | 4 of 5, 80% |" in summary.table(results)
    assert "| Asterix | on | 39 | 37 | 37 | 0 of 1, 0% | 50 | 37 |" in summary.table(results)


def test_a_quarter_of_the_tasks_is_held_out():
    assert 4 * len(HELD_OUT) >= len(TASKS)


def return_of(env, act):
    observation, total, is_over = env.reset(seed=0)[0], 0, False
    while not is_over:
        observation, reward, is_over, _, _ = env.step(act(observation))
        assert env.observation_space.contains(observation)
        total += reward
    return total


@pytest.mark.parametrize("stray_row", [None, 0, 7, 13])
def test_only_going_right_at_every_step_finds_the_treasure(stray_row):
    env = TASKS["DeepSea14"].env()

    def act(observation):
        ((row, column),) = np.argwhere(observation)
        return env.rightward[row, column] ^ (row == stray_row)

    assert return_of(env, act) == pytest.approx(0.99 if stray_row is None else -0.01 * 13 / 14)
    assert 0.3 < env.rightward.mean() < 0.7


@pytest.mark.parametrize("name", [name for name in TASKS if name.startswith("Payment")])
def test_only_an_agent_that_invests_reaches_the_target(name):
    task = TASKS[name]
    without, investing = (return_of(task.env(), lambda it, first=first: first if it[0] else it[1]) for first in (0, 1))
    assert without == pytest.approx(2)
    assert without < task.target < investing


def test_rewards_of_any_size_are_learned_alike_and_reported_in_the_task_s_units(tmp_path):
    variants = [f"{SMALL}+rewards=0.001", f"{SMALL}+rewards=1000", f"{SMALL}+off:ladder:0.05"]
    results = [trials.in_process(trials.Trial("CartPole", variant, 0, 6000), LAPTOP) for variant in variants]
    assert all(40 < result.final <= 500 and 20 < result.training < 500 for result in results)  # random play gets 22
    assert 5e5 < results[0].controls[-1]["reward_scale"] / results[1].controls[-1]["reward_scale"] < 2e6
    assert f"| {results[0].final:.4g} | {results[0].training:.4g} |" in summary.table(results)
    summary.plot(results, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 10_000
