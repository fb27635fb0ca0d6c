import json
import shutil

import gymnasium as gym
import numpy as np
import pytest

import distrib
from distrib import DistribError, filming
from distrib.monitoring.report.comparison import band_of
from distrib.monitoring.report.quantities import Curve
from distrib.storage.lines import append_line
from tests import processes
from tests.api.shop import SHOP, Shop, train
from tests.monitoring.pages import AWKWARD, Page

FIXTURES = processes.ROOT / "tests" / "fixtures"


class Wordy(Shop):
    def __init__(self, sign="", **others):
        super().__init__(**others)

    def step(self, action):
        *results, info = super().step(action)
        return *results, {AWKWARD: self.days, "_sold": info["till"]["sold"]}


@pytest.fixture(scope="module")
def wordy(tmp_path_factory):
    arguments = {"env_kwargs": {"sign": "<i>", "days": 4}, "eval_env_kwargs": {"days": 6}}
    return train(Wordy, tmp_path_factory.mktemp("wordy"), **arguments).run


@pytest.fixture(scope="module")
def brief(tmp_path_factory):
    return train(SHOP, tmp_path_factory.mktemp("brief"), steps=200).run


@pytest.fixture
def made_up(brief, tmp_path):
    """Gives copies of a run, each with a seed, a final return and other settings of its own. They have no metrics."""

    def copy(name, seed=0, final=None, stored=(), **settings):
        run = shutil.copytree(brief, tmp_path / name, ignore=shutil.ignore_patterns("*.jsonl", "checkpoints"))
        description = json.loads((run / "settings.json").read_text()) | dict(stored)
        description["settings"] |= {"seed": seed, **settings}
        (run / "settings.json").write_text(json.dumps(description))
        if final is not None:
            scores = {"mean_return": final, "mean_length": 5, "measures": {"profit": 2 * final}}
            append_line(run / "events.jsonl", {"event": "evaluation", "steps": 200, "seconds": 1, **scores})
        return run

    return copy


def test_a_report_has_the_measures_the_arguments_and_the_agent_playing(wordy):
    page = Page.at(distrib.report(wordy))
    assert "Episode length" in page.charts
    assert AWKWARD in page.charts
    assert "Last evaluation 6 , training 4" in page.text
    assert "_sold" in page.charts
    for words in ("env_kwargs.sign '<i>'", "env_kwargs.days 4", "eval_env_kwargs.days 6"):
        assert words in page.text
    assert "one episode of 6 steps, with a return of 6." in page.text
    assert page.film().n_frames == 7
    assert not {"script", "i"} & page.tags


def test_a_run_from_a_lambda_is_filmed_on_the_environment_that_is_given(made_up):
    run = made_up("run", stored={"env": "__main__:<lambda>", "findable": False})
    assert "no film. This run's environment (__main__:<lambda>) cannot be made" in Page.at(distrib.report(run)).text
    assert Page.at(distrib.report(run, env=lambda: Shop(days=2))).film().n_frames == 3
    with pytest.raises(DistribError, match="not those that this run was trained on"):
        distrib.report(run, env="CartPole-v1")


class Blind(Shop):
    metadata = gym.Env.metadata


class Smudged(Shop):
    def render(self):
        raise OSError("no display")


class Unlicensed(Shop):
    def __init__(self):
        raise OSError("no licence")


@pytest.mark.parametrize(
    ("stored", "reason"),
    [
        ({"can_render": False}, "cannot render"),
        ({"env": f"{__name__}:Blind"}, "cannot render"),
        ({"env": f"{__name__}:Smudged"}, "no display"),
        ({"env": f"{__name__}:Unlicensed"}, "no licence"),
        ({"env": "gone:make"}, "Cannot import 'gone'"),
    ],
)
def test_a_report_with_no_film_says_why(made_up, stored, reason):
    page = Page.at(distrib.report(made_up("run", stored=stored)))
    assert page.film() is None
    assert reason in page.text.partition("There is no film.")[2]


def test_the_page_is_there_even_if_filming_never_ends(made_up):
    class Fatal(Shop):
        def render(self):
            raise KeyboardInterrupt

    run = made_up("run", final=123)
    with pytest.raises(KeyboardInterrupt):
        distrib.report(run, env=Fatal)
    assert "Last evaluation 123" in Page.at(run / "report.html").text


def test_a_film_of_endless_noise_is_short_and_small(made_up, monkeypatch):
    class Noise(Shop):
        def render(self):
            return self.np_random.integers(256, size=(300, 300, 3), dtype=np.uint8)

    monkeypatch.setattr(filming, "_MOST_STEPS", 60)
    path = distrib.report(made_up("run"), env=lambda: Noise(days=10**9))
    assert "an episode's first 60 steps" in Page.at(path).text
    assert path.stat().st_size < 2_700_000


def test_seeds_are_grouped_and_what_differs_is_listed(made_up, tmp_path):
    for seed, final in enumerate((10, 40, 25)):
        made_up(f"plain/seed-{seed}", seed, final, quiet=bool(seed))
    dear = {"env_kwargs": {"price": "9"}}
    others = [made_up(f"dear{seed}", seed, final, dear, n_step=1) for seed, final in ((7, 100), (8, 102), (9, None))]
    path = distrib.report(tmp_path / "plain", *others, tmp_path / "plain" / "seed-1")
    text = Page.at(path).text
    assert path == tmp_path / "comparison.html"
    assert "1. dear7, dear8, dear9 2 of 3 101 88.29 to 113.7 100 (seed 7)" in text  # 101 ± 12.706 × 1
    assert "2. plain 3 25 -12.27 to 62.27 10 (seed 0)" in text  # 25 ± 4.303 × 15 / √3
    assert "Group env_kwargs.price n_step 1. dear7, dear8, dear9 9 1 2. plain – auto Learning" in text
    assert "2. plain 5 (5 to 5) 50 (-24.53 to 124.5)" in text
    assert "evaluated on environments that differ" in text


def test_a_seed_that_comes_twice_does_not_narrow_an_interval(made_up):
    text = Page.at(distrib.report(made_up("a", final=2), made_up("b", final=1))).text
    assert "1. a 1 2 – –" in text
    assert "a seed comes twice" in text
    assert "environments that differ" not in text


def test_a_warm_start_is_not_one_more_seed(made_up):
    cold, warm = made_up("cold", 0, 1), made_up("warm", 1, 2)
    append_line(warm / "events.jsonl", {"event": "warm_start", "steps": 0, "seconds": 0, "weights_sha256": "abc"})
    assert "init_from 1. warm weights abc 2. cold –" in Page.at(distrib.report(cold, warm)).text


def test_the_mean_curve_ends_with_the_shortest_seed():
    band = band_of([Curve(np.array([0, 10.0]), np.array([0, 10.0])), Curve(np.array([0, 4.0]), np.array([2, 8.0]))])
    assert (band.steps.tolist(), band.mean.tolist()) == ([0, 4], [1, 6])
    assert band.reach == pytest.approx([12.706, 2 * 12.706])


def test_a_folder_of_seeds_gets_its_page_and_its_logs_from_the_command_line(tmp_path):
    summary = train(Wordy, tmp_path / AWKWARD, steps=300, seeds=2)
    done = processes.distrib("report", summary.run, "--tensorboard", "--env", SHOP)
    written = [summary.run / "report.html", *(seed.run / "tensorboard" for seed in summary.seeds)]
    assert done.stdout.splitlines() == [f"Wrote {path}" for path in written]
    page = Page.at(written[0])
    assert {"Return in evaluation", "Return in training", f"{AWKWARD} in training"} <= set(page.charts)
    assert "{:.4g} to {:.4g}".format(*summary.eval_interval) in page.text
    assert page.film()
    assert "script" not in page.tags
    assert all(any(folder.iterdir()) for folder in written[1:])


def test_runs_on_different_tasks_get_one_message_and_no_page(made_up, tmp_path):
    shop = made_up("shop")
    wider = train(SHOP, tmp_path / "wider", steps=100, env_kwargs={"items": 4})
    for other, words in ((made_up("bar", stored={"env": "bar:make"}), "of bar:make"), (wider, "4 actions")):
        with pytest.raises(DistribError, match=f"different tasks.*{words}"):
            distrib.report(shop, other)
    with pytest.raises(DistribError, match="not a run folder"):
        distrib.report(shop, tmp_path / "missing")
    with pytest.raises(DistribError, match="at least one run"):
        distrib.report()
    assert not list(tmp_path.glob("*.html"))


def test_a_run_of_format_1_serves_every_function(tmp_path):
    old = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    history = distrib.history(old)
    assert history.evaluations["mean_return"].tolist() == [288.55, 195.5]
    assert (history.metrics["steps"][-1], len(history.episodes["return"])) == (8000, 0)
    assert distrib.evaluate(old, episodes=10).mean_return > 100  # random play gets 22
    assert distrib.export(old, tmp_path / "old.onnx").stat().st_size > 0
    assert Page.at(distrib.report(old)).film().n_frames > 50
    warm = train("CartPole-v1", tmp_path / "warm", init_from=old, hidden=None, steps=1000)
    assert distrib.history(warm).evaluations["mean_return"][0] > 100
    assert "old 1 196 ± 18" in Page.at(distrib.report(old, warm)).text


def test_market_runs_are_compared_without_their_books(tmp_path):
    runs = [shutil.copytree(FIXTURES / "format-1-market", tmp_path / name) for name in "ab"]
    stored = json.loads((runs[1] / "settings.json").read_text())
    stored["recipe"]["study"]["market"]["terms"]["fee_bps"] = 2
    (runs[1] / "settings.json").write_text(json.dumps(stored))
    assert "Group study.market.terms.fee_bps 1. a 0 2. b 2" in Page.at(distrib.report(*runs)).text
