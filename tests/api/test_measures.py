import json
import urllib.request

import gymnasium as gym
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import distrib
from distrib.envs.copies import Copies
from distrib.envs.vectors import Vector
from distrib.episodes import MOST_MEASURES, Episodes
from distrib.storage import episode_log
from distrib.storage.running_totals import RunningTotals
from tests.api.shop import SHOP, Shop, train

ODD_KEYS = ['a"b\n{c}', "\x1b[2J", "<b>$x$", "return", "größe"]


class Chatty(Shop):
    def step(self, action):
        *results, _ = super().step(action)
        info = dict.fromkeys(ODD_KEYS, 7) | {"nan": np.nan, "array": np.ones(3), 5: np.ones(1)}
        return *results, info | {f"order {self.steps + number}": 1 for number in range(50)}


def test_every_episode_is_logged_with_the_numbers_of_its_last_info(tmp_path):
    history = distrib.history(train(SHOP, tmp_path, env_kwargs={"price": 2}))
    episodes = history.episodes
    assert list(episodes) == ["steps", "return", "length", "is_success", "till/sold"]
    assert len(episodes["steps"]) == history.metrics["episodes"][-1] > 3000 / 5 - 16
    assert np.array_equal(episodes["return"], 2 * episodes["till/sold"])
    assert np.array_equal(episodes["is_success"], episodes["return"] == 10)
    assert (np.diff(episodes["steps"]) >= 0).all()
    assert episodes["steps"][[0, -1]].tolist() == [16 * 5, 2960]
    assert history.evaluations["info/is_success"][-1] == 1
    assert history.metrics["mean_episode_length"][-1] == 5
    assert history.metrics["info/till/sold"][-1] == pytest.approx(episodes["till/sold"][-100:].mean(), abs=0.3)


def test_episodes_that_a_resume_goes_back_over_are_left_out(tmp_path):
    train(SHOP, tmp_path, steps=1000)
    (tmp_path / "checkpoints").rename(tmp_path / "early")
    distrib.resume(tmp_path, steps=2000)
    (tmp_path / "checkpoints").rename(tmp_path / "late")
    (tmp_path / "early").rename(tmp_path / "checkpoints")
    history = distrib.history(distrib.resume(tmp_path, steps=1500))
    assert history.episodes["steps"].max() <= 1500
    assert len(history.episodes["steps"]) == history.metrics["episodes"][-1]


def test_keys_stay_text_everywhere_and_are_capped(tmp_path, capsys):
    scraped = []

    def scrape(progress):
        address = json.loads(next((tmp_path / "targets").iterdir()).read_text())[0]["targets"][0]
        with urllib.request.urlopen(f"http://{address}/metrics") as answer:
            scraped[:] = text_string_to_metric_families(answer.read().decode())

    summary = train(
        Chatty, tmp_path / "run", steps=600, callback=scrape, discovery_dir=tmp_path / "targets", quiet=False
    )
    episodes, shown = distrib.history(summary).episodes, capsys.readouterr().err
    assert list(episodes)[3:9] == [*ODD_KEYS[:3], "info/return", "größe", "5"]
    assert len(episodes) == 3 + MOST_MEASURES
    assert shown.count(f"over {MOST_MEASURES} numbers") == 1
    assert "\x1b" not in shown
    assert "größe 7" in shown
    for name in ("distrib_episode_measure", "distrib_eval_measure"):
        gauges = {it.labels["key"]: it.value for family in scraped if family.name == name for it in family.samples}
        assert len(gauges) == MOST_MEASURES
        assert [gauges[key] for key in ODD_KEYS] == [7] * len(ODD_KEYS)


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_gives_the_measures_that_its_environments_would(mode):
    makers = [lambda days=days: Shop(days=days) for days in (1, 2)]
    vector, copies = Vector(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)), Copies([it() for it in makers])
    found = []
    for batch in (vector, copies):
        step = batch.step(np.array(batch.reset(0).observations))
        found.append({key: values.tolist() for key, values in batch.measures(step.ended).items()})
    assert found == [{"is_success": [1], "till/sold": [1]}] * 2


def test_the_log_keeps_the_first_million_episodes_and_ever_fewer_after_them():
    numbers = np.arange(1_000_000)
    million = Episodes(numbers, numbers, numbers)
    kept = [len(episode_log.thinned(million, earlier * 1_000_000)) for earlier in (0, 1, 2, 3, 4, 64)]
    assert kept == [1_000_000, 100_000, 50_000, 50_000, 25_000, 1563]


def test_the_training_return_has_the_standard_error_of_its_scatter():
    rng = np.random.default_rng(0)
    totals, means, errors = RunningTotals(), [], []
    for count in rng.integers(1, 8, 8000):
        totals.add(Episodes(np.zeros(count), 1e6 + rng.normal(size=count), np.ones(count)))
        means.append(totals.episode_return)
        errors.append(totals.standard_error)
    assert np.mean(errors[100:]) == pytest.approx(np.std(means[100:]), rel=0.1)
