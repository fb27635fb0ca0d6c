import shutil
from pathlib import Path

import pytest

import distrib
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


def test_a_new_run_with_an_image_settles_and_widens_its_gaps_more(tmp_path):
    distrib.train(Spot, steps=64, actors=0, eval_episodes=0, quiet=True, out=tmp_path)
    assert (last_isv(tmp_path)["settling"], last_isv(tmp_path)["gap_widening"]) == pytest.approx((0.8, 0.85))


def test_a_run_that_an_earlier_release_began_takes_none_of_the_new_defaults(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "old")
    distrib.resume(old, steps=8200, actors=0, eval_episodes=0, quiet=True)
    assert (last_isv(old)["settling"], last_isv(old)["n_step"]) == (0, 3)
