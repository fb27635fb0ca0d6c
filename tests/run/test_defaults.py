import shutil
from pathlib import Path

import numpy as np
import pytest

import distrib
from benchmarks.learning.far import slippery_lake
from distrib.envs.environment import find
from distrib.run.defaults import with_defaults
from distrib.storage.lines import read_lines
from tests.toys import Spot


def last_isv(run):
    *_, last = read_lines(run / "metrics.jsonl")
    return last["isv"]


@pytest.mark.parametrize(
    ("given", "greatest"), [({}, 0.35), ({"per_alpha_min": 0.5}, 1), ({"per_alpha_start": 0.6}, 1)]
)
def test_the_bound_that_a_box_puts_on_priorities_yields_to_a_users_setting(tmp_path, given, greatest):
    distrib.train("Pendulum-v1", steps=64, actors=0, eval_episodes=0, quiet=True, out=tmp_path, **given)
    assert last_isv(tmp_path)["per_alpha_max"] == pytest.approx(greatest)


@pytest.mark.parametrize(("env", "gap_widening", "n_step_sparse"), [(Spot, 0.85, 8), ("CartPole-v1", 0.7, 0)])
def test_a_new_run_settles_and_an_image_gets_wider_gaps_and_longer_returns(tmp_path, env, gap_widening, n_step_sparse):
    distrib.train(env, steps=64, actors=0, eval_episodes=0, quiet=True, out=tmp_path)
    expected = {"settling": 0.8, "gap_widening": gap_widening, "n_step_sparse": n_step_sparse}
    assert {name: last_isv(tmp_path)[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "batch"),
    [({"steps": "5M"}, 128), ({"steps": "8M"}, 512), ({"steps": "8M", "replay_ratio": 1}, 128)],
)
def test_a_long_run_takes_larger_batches_while_that_leaves_it_updates_enough(given, batch):
    assert with_defaults(distrib.Settings(**given), find("CartPole-v1")).batch == batch


@pytest.mark.parametrize(("env", "replay_ratio"), [("ALE/Pong-v5", 16), (Spot, 8)])
def test_pictures_keep_a_short_runs_replay_ratio_and_grids_do_not(env, replay_ratio):
    assert with_defaults(distrib.Settings(steps="2M"), find(env)).replay_ratio == replay_ratio


def test_pictures_get_a_tighter_support_and_a_bound_on_alpha_that_gives_way_to_the_users():
    pong = find("ALE/Pong-v5")
    usual, given = (with_defaults(distrib.Settings(**it), pong).isv_changes() for it in ({}, {"per_alpha_min": 0.7}))
    assert (usual["reward_scale_headroom"], usual["per_alpha_max"]) == (1.25, 0.5)
    assert "per_alpha_max" not in given
    assert "reward_scale_headroom" not in with_defaults(distrib.Settings(), find(Spot)).isv_changes()


def chance_of_crossing(lake, act=None):
    """Exactly, within the lake's 100 steps. With no policy, the best that any has."""
    moves, chances = lake.unwrapped.P, np.zeros(lake.observation_space.n)
    choices = [[act(cell)] if act else range(4) for cell in moves]

    def worth(cell, action):
        return sum(chance * (reward if ends else chances[to]) for chance, to, reward, ends in moves[cell][action])

    for _ in range(100):
        chances = [max(worth(cell, action) for action in choices[cell]) for cell in moves]
    return chances[0]


@pytest.mark.slow
def test_luck_on_the_way_to_a_lone_reward_does_not_lock_in_a_poor_route(tmp_path):
    distrib.train(slippery_lake, steps=50_000, actors=0, eval_episodes=0, quiet=True, out=tmp_path)
    lake = slippery_lake()
    assert chance_of_crossing(lake, distrib.load_policy(tmp_path).act) > 0.95 * chance_of_crossing(lake)


def test_a_run_that_an_earlier_release_began_takes_none_of_the_new_defaults(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "old")
    distrib.resume(old, steps=8200, actors=0, eval_episodes=0, quiet=True)
    assert (last_isv(old)["settling"], last_isv(old)["n_step"]) == (0, 3)
