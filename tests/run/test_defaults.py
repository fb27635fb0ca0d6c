import pytest

import distrib
from distrib.storage.lines import read_lines


@pytest.mark.parametrize(
    ("given", "greatest"), [({}, 0.35), ({"per_alpha_min": 0.5}, 1), ({"per_alpha_start": 0.6}, 1)]
)
def test_the_bound_that_a_box_puts_on_priorities_yields_to_a_users_setting(tmp_path, given, greatest):
    distrib.train("Pendulum-v1", steps=64, actors=0, eval_episodes=0, quiet=True, out=tmp_path, **given)
    *_, last = read_lines(tmp_path / "metrics.jsonl")
    assert last["isv"]["per_alpha_max"] == pytest.approx(greatest)
