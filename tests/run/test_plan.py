from dataclasses import replace

import numpy as np
import pytest

from distrib import DistribError, Settings, isv
from distrib.envs.environment import find
from distrib.learner.cpu.adam import step_size
from distrib.run.isv_setup import isv_at_start, isv_for
from distrib.run.plan import make_plan
from tests.local_run import LAPTOP


def plan_for(resources=LAPTOP, **settings):
    return make_plan(Settings(**settings), find("CartPole-v1").spaces, resources)


@pytest.mark.parametrize("steps", [30_000, 100_000, 500_000, 5_000_000, 10**9])
@pytest.mark.parametrize(("cpus", "gpus", "actors"), [(2, 0, None), (16, 1, None), (16, 1, 8)])
def test_by_default_the_lag_stays_within_two_percent_of_the_budget(steps, cpus, gpus, actors):
    plan = plan_for(replace(LAPTOP, cpus=cpus, gpus=gpus), steps=steps, actors=actors)
    envs = plan.actors * plan.actor.envs
    assert envs >= 16
    assert 2 * envs * isv_for(plan, isv.defaults())[isv.at.rollout_steps_max] <= 0.02 * steps
    assert (plan.actors + 1) * plan.cpu_share <= cpus


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "cuda"}, "no free GPU"),
        ({"actors": 500}, "500 actors cannot be scheduled: 8 CPUs"),
        ({"capacity": 10**11}, "100,000,000,000 rows needs .* GB of memory"),
        ({"capacity": 100}, "too small for one rollout"),
        ({"pool_mb": 0.001}, "pool is too small"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_cause(settings, message):
    with pytest.raises(DistribError, match=message):
        plan_for(**settings)


def test_a_network_with_wide_layers_takes_smaller_steps_unless_told_otherwise():
    def rate(**settings):
        return isv_for(plan_for(**settings), isv.defaults())[isv.at.learning_rate]

    assert [rate(hidden=32), rate(), rate(hidden=512)] == pytest.approx([0.001, 0.001, 0.0005])
    assert rate(hidden=512, learning_rate=0.002) == pytest.approx(0.002)


def test_the_default_replay_of_pictures_fits_a_laptop():
    plan = make_plan(Settings(steps=10**7), find("ALE/Pong-v5").spaces, LAPTOP)
    assert plan.settings.hidden == (512,)
    assert 2e9 < plan.striping.capacity * plan.actor.page_format.dtype.itemsize < 4e9


@pytest.mark.parametrize(
    ("env", "gpus", "memory", "rows"),
    [
        ("ALE/Pong-v5", 1, 100e9, [200_000, 1_000_000, 2_000_000, 4_000_000]),
        ("ALE/Pong-v5", 1, 20e9, [200_000, 1_000_000, 2**20, 2**20]),
        ("ALE/Pong-v5", 0, 100e9, [200_000, 1_000_000, 1_000_000, 1_000_000]),
        ("CartPole-v1", 1, 100e9, [200_000, 1_000_000, 1_000_000, 1_000_000]),
    ],
)
def test_with_a_gpu_the_default_replay_of_pictures_grows_with_the_run_as_memory_allows(env, gpus, memory, rows):
    spaces, resources = find(env).spaces, replace(LAPTOP, gpus=gpus, memory=memory, largest_node_memory=memory)
    plans = [make_plan(Settings(steps=steps), spaces, resources) for steps in (10**5, 10**6, 2 * 10**6, 10**7)]
    assert [plan.striping.capacity * plan.settings.page_steps for plan in plans] == rows


def test_a_longer_run_goes_over_its_rows_fewer_times_unless_told_otherwise():
    ratios = [plan_for(steps=steps).pace.replay_ratio for steps in (10**4, 500_000, 2 * 10**6, 10**9)]
    assert ratios == [16, 16, 8, 4]
    assert plan_for(steps=10**9, replay_ratio=32).pace.replay_ratio == 32


def test_setting_the_isv_up_again_before_the_first_update_changes_nothing():
    plan = plan_for(hidden=512)
    once = isv_for(plan, isv.defaults())
    np.testing.assert_array_equal(isv_for(plan, once), once)


@pytest.mark.parametrize("change", [{}, {"batch": 512}, {"replay_ratio": 4}, {"batch": 32}])
def test_after_a_resume_the_step_size_follows_the_share_of_the_budget_that_is_spent(change):
    first, second = plan_for(steps=10**6), plan_for(steps=2 * 10**6, **{"replay_ratio": 11.3, **change})
    values = isv_for(first, isv.defaults())
    done = values[isv.at.update_step] = int(values[isv.at.planned_updates])
    values = isv_at_start(second, values, 10**6, done)
    to_come = 10**6 * second.settings.replay_ratio / second.settings.batch
    sizes = [step_size(values, done + int(share * to_come)) for share in (0, 0.5, 1)]
    assert sizes == pytest.approx([0.001 * 0.5 / 0.7, 0.001 * 0.25 / 0.7, 2e-5], rel=0.01)
