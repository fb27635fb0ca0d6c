import base64
import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from benchmarks.learning.units import Quiz
from distrib import isv
from distrib.envs.origin import Origin
from distrib.errors import DistribError
from distrib.model.policy import load_policy
from distrib.monitoring.report import charts
from distrib.monitoring.report.controllers import cards
from distrib.monitoring.report.distributions import Sample, beliefs
from distrib.monitoring.report.timing import Staffing, timing
from distrib.monitoring.traces import metric_traces
from distrib.reporting import write_report
from distrib.settings import Settings, amended, parse_assignments
from distrib.storage import checkpoints
from distrib.storage.folder import Description, RunFolder
from distrib.storage.lines import append_line, read_lines
from tests.local_run import LocalRun
from tests.model.test_policy import untrained
from tests.monitoring.pages import AWKWARD, Page
from tests.toys import Spot

FINISHED = Path(__file__).parents[1] / "fixtures" / "format-1"


def report(folder):
    return Page(write_report(folder.path, None).read_text())


def line(steps, slots=(), **readings):
    return {"steps": steps, "isv": isv.named(isv.defaults()) | dict(slots), **readings}


@pytest.fixture
def folder(tmp_path):
    """It is said not to render, which keeps a test quick."""
    copy = RunFolder(shutil.copytree(FINISHED, tmp_path / "run"))
    copy.settings.write_text(json.dumps(json.loads(copy.settings.read_text()) | {"can_render": False}))
    return copy


@pytest.fixture
def unstarted(folder):
    """With no metrics there are few charts to draw, which keeps a test quick."""
    folder.metrics.unlink()
    return folder


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    folder = RunFolder(shutil.copytree(FINISHED, tmp_path_factory.mktemp("report") / AWKWARD))
    when = {"seconds": 10, "steps": 8000}
    append_line(folder.events, {"event": "restart", "message": f"Actor 0 raised {AWKWARD}", **when})
    append_line(folder.events, {"event": "set", "changes": {"gamma": 0.95, "tau_max": 0.5}, **when})
    with folder.metrics.open("a") as file:
        file.write('{"format": 1, "steps": 90')  # cut by a crash
    return report(folder)


@pytest.mark.parametrize("shape", [(8, 9), (8, 9, 3), (8, 9, 5)])
def test_an_image_is_shown_beside_its_distribution(shape):
    policy = untrained(lambda: gymnasium.wrappers.FrameStackObservation(Spot(shape), 2))
    inputs = np.zeros((1, policy._spaces.width), np.uint8)
    inputs[0, 0] = inputs[0, -1] = 255  # in the older frame, and in the newer
    (belief,) = beliefs(Sample(policy, inputs, np.ones((1, 2), bool)))
    shown = imread(io.BytesIO(base64.b64decode(belief.picture().partition(",")[2])))
    assert (shown.shape[:2], belief.caption) == ((8, 9), "")
    assert np.argwhere(shown[..., :3].any(axis=2)).tolist() == [[7, 8]]


def test_the_page_has_the_curve_every_controller_and_a_distribution(eventful):
    controllers = {f"{controller.name} and {controller.signal}" for controller in isv.CONTROLLERS}
    assert {"Training and evaluation returns", "A typical observation"} <= set(eventful.charts)
    newer_than_the_run = {"n_step and rewards_per_episode", "novelty and mean_novelty"}
    assert controllers - set(eventful.charts) == newer_than_the_run


def test_the_page_tells_the_results_the_events_and_the_settings(eventful):
    summary = json.loads((FINISHED / "summary.json").read_text())
    assert f"Best policy {summary['best_eval_return']:.0f} ± " in eventful.text
    for words in ("finished", "Restarts 1", "set gamma=0.95, tau_max=0.5", "capacity 1024", "What to change"):
        assert words in eventful.text


def test_a_name_or_a_message_with_markup_stays_text(eventful):
    assert eventful.text.startswith(f"{AWKWARD} · distrib")
    assert f"Actor 0 raised {AWKWARD}" in eventful.text
    assert "script" not in eventful.tags


def test_the_page_refers_to_nothing_outside_itself(eventful):
    links = [
        value
        for _, attributes in eventful.elements
        for name, value in attributes.items()
        if name.endswith(("href", "src"))
    ]
    assert all(link.startswith(("#", "data:image/")) for link in links)
    assert not re.search(r"url\(|@import", eventful.text)


def test_text_in_a_chart_is_neither_mathematics_nor_markup():
    page = Page(charts.chart(lambda axes: axes.plot([1, 2], label=AWKWARD), AWKWARD))
    assert AWKWARD in page.text
    assert page.charts == [AWKWARD]
    assert "script" not in page.tags


def test_a_run_that_has_only_just_started_says_what_it_lacks(unstarted):
    shutil.rmtree(unstarted.checkpoints)
    for path in (unstarted.events, unstarted.summary, unstarted.best_policy):
        path.unlink()
    with unstarted.locked():
        text = report(unstarted).text
    assert "running" in text
    assert "no metrics yet" in text
    assert "No checkpoint has a replay" in text


def test_a_run_that_was_killed_is_not_called_running(unstarted):
    unstarted.summary.unlink()
    assert "stopped without a summary" in report(unstarted).text


@pytest.mark.parametrize("outcome", ["failed", "interrupted"])
def test_a_run_that_ended_early_says_how(unstarted, outcome):
    unstarted.summary.write_text(json.dumps({"format": 1, "outcome": outcome}))
    assert f"· {outcome}" in report(unstarted).text


def test_a_damaged_replay_is_named_unless_an_earlier_one_serves(unstarted):
    earlier = unstarted.checkpoints / "000001"
    newest = shutil.copytree(earlier, unstarted.checkpoints / "000002")
    (newest / "replay-000000.safetensors").write_bytes(b"cut")
    assert "A typical observation" in report(unstarted).charts
    shutil.rmtree(earlier)
    assert "checksum does not match" in report(unstarted).text


def test_a_folder_that_is_no_run_is_refused_and_left_alone(tmp_path):
    with pytest.raises(DistribError, match="not a run folder"):
        write_report(tmp_path, None)
    assert not list(tmp_path.iterdir())


def test_the_page_goes_where_it_is_asked_to(unstarted, tmp_path):
    assert write_report(unstarted.path, None) == unstarted.path / "report.html"
    assert write_report(unstarted.path, tmp_path / "new" / "page.html").stat().st_size > 0
    with pytest.raises(DistribError, match="is a folder"):
        write_report(unstarted.path, tmp_path)


def test_days_of_metrics_make_a_small_page(folder):
    *_, last = read_lines(folder.metrics)
    rng = np.random.default_rng(0)
    with folder.metrics.open("w") as file:
        for number in range(3 * 2880):  # three days, at a line every 30 s
            noisy = {name: value * rng.lognormal() for name, value in last["isv"].items()}
            print(json.dumps(last | {"steps": number * 10**6, "isv": noisy}), file=file)
    assert write_report(folder.path, None).stat().st_size < 1_500_000


def test_a_thinned_line_keeps_its_spikes():
    values = np.zeros(100_000)
    values[[12_345, 54_321]], values[:5000] = (9, -4), np.nan
    axes = Figure().subplots()
    charts.line(axes, np.arange(len(values)), values)
    x, y = axes.lines[0].get_data()
    assert len(x) < 1000
    assert (x[np.nanargmax(y)], x[np.nanargmin(y)]) == (12_345, 54_321)


def test_steps_that_a_run_went_back_over_are_dropped():
    steps = [100, 200, 300, 400, 250, 300, 300, 350]
    traces = metric_traces(line(step, episodes=place) for place, step in enumerate(steps))
    assert traces["steps"].tolist() == [100, 200, 250, 300, 350]
    assert traces["episodes"].tolist() == [0, 1, 4, 6, 7]


def test_an_absent_signal_is_a_gap_and_a_negative_knob_is_not():
    traces = metric_traces([line(1), line(2, {"policy_kl": 0.5}), {"steps": 3}, line("four")])
    np.testing.assert_array_equal(traces["policy_kl"], [np.nan, 0.5])
    assert traces["v_min"].tolist() == [-1, -1]


def test_a_card_says_why_its_knob_is_still():
    slots = {"gamma_frozen": 1, "tau": 0.08, "rollout_steps_max": 16}
    states = {card.name: card.state for card in cards(metric_traces([line(1), line(2, slots)]))}
    assert states["gamma"] == "frozen"
    assert states["tau"] == "at max"
    assert states["rollout_steps"] == "no room"
    assert states["gate_threshold"] == "idle"
    assert states["kappa"] == ""


def test_a_distribution_is_of_the_legal_actions_in_raw_reward():
    policy = load_policy(FINISHED)
    slots = isv.from_named({"v_min": -1, "v_max": 3, "reward_scale": 0.01})
    policy._snapshot = replace(policy._snapshot, isv=slots)
    inputs = np.float32([[0, 0, 0.1, 1], [np.nan] * 4])

    (belief,) = beliefs(Sample(policy, inputs, np.ones((2, 2), bool)))
    np.testing.assert_allclose(belief.returns[0, [0, -1]], [-100, 300], rtol=1e-5)
    np.testing.assert_allclose(belief.mass.sum(axis=1), 1, rtol=1e-5)
    greedy, other = belief.actions
    assert greedy == policy.act(inputs[0])

    (masked,) = beliefs(Sample(policy, inputs, np.tile(np.arange(2) == other, (2, 1))))
    assert masked.actions.tolist() == [other]
    assert beliefs(Sample(policy, inputs[1:], np.ones((1, 2), bool))) == []


@pytest.mark.parametrize(
    ("activity", "pool_rows", "on_cpu", "first"),
    [
        ("acting", 8000, True, "actors=6"),
        ("transfer", 8000, True, "envs_per_actor=32"),
        ("transfer", 4000, True, "capacity=4000"),
        ("learning", 8000, True, "device=cuda"),
        ("learning", 8000, False, "replay_ratio=8"),
    ],
)
def test_the_advice_follows_the_largest_share_and_is_made_of_real_settings(activity, pool_rows, on_cpu, first):
    seconds = {"acting_seconds": 1, "transfer_seconds": 1, "learning_seconds": 1, f"{activity}_seconds": 5}
    traces = metric_traces([line(1, replay_rows=8000, pool_rows=pool_rows, **seconds)])
    changes = timing(traces, Settings(), Staffing(3, 16, on_cpu)).changes
    assert changes[0].assignment == first
    for change in changes:
        assert amended(Settings(), parse_assignments([change.assignment])) != Settings()


def test_the_report_gives_each_input_s_scale_and_names_those_that_are_constant_or_left_their_range(tmp_path):
    class Gauges(Quiz):
        observation_space = gymnasium.spaces.Dict({AWKWARD: gymnasium.spaces.Box(-np.inf, np.inf, (3,))})

        def _ask(self):
            self._answer, noise = 0, self.np_random.uniform(-1, 1)
            return {AWKWARD: np.float32([50_000 + noise, 7, noise * (1 if self._taken < 200 else 20)])}

    run, folder = LocalRun(Gauges, steps=5000).advance(), RunFolder(tmp_path)
    spec = run.plan.actor
    folder.describe(Description(Origin("gauges"), run.plan.settings, spec.spaces))
    checkpoints.commit(
        checkpoints.write(folder.checkpoints, run.learner.record(), spec.network, spec.page_format, None)
    )
    page, name = report(folder), f"observation.{AWKWARD}"
    assert f"learned nothing of them: {name}[1]." in page.text
    assert f"times as much: {name}[2]." in page.text
    assert re.search(re.escape(f"{name}[0] 50,000 ") + r"(0\.9\d+|1\.0\d+) 49,999 50,001", page.text)
    assert "script" not in page.tags
