"""From a file to a verdict, through the command line."""

import csv
import json
import shutil

import pytest
import ray

from distrib.market.comparisons import imbalance_rule
from distrib.market.play import play
from distrib.market.synth import synthetic_books, write_books
from tests.market.made_up import market_of
from tests.processes import QUICK, distrib, events, summary
from tests.test_cli import assert_refused


def succeeds(*arguments):
    result = distrib(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def backtest(*arguments):
    return json.loads(succeeds("market", "backtest", *arguments, "--json"))


@pytest.mark.slow
def test_an_agent_earns_half_of_what_the_rule_that_knows_the_planted_signal_earns(tmp_path, device_name):
    file, run = tmp_path / "books.parquet", tmp_path / '<b>"run"'
    succeeds("market", "synth", file, "--edge", 1, "--seed", 11)
    succeeds(
        "market",
        "train",
        file,
        "--fee-bps",
        0.2,
        "--steps",
        "30k",
        "--actors",
        0,
        "--device",
        device_name,
        "--out",
        run,
    )
    result = backtest(run)
    _, market, _, tape = market_of(synthetic_books(100_000, 1, 11), fee_bps=0.2)
    rule = max(
        play(tape, market.terms, 256, imbalance_rule(tape, 5, threshold / 20)).profits.sum() for threshold in range(12)
    )
    assert (result["verdict"], result["times_played"], result["decisions"]) == ("edge", 1, len(tape))
    assert result["profit"] >= rule / 2

    baselines = result["baselines"]
    assert list(baselines) == ["flat", "buy and hold", "random", "imbalance", "linear", "gates off"]
    assert baselines["random"]["turnover"] == pytest.approx(result["turnover"], rel=0.01)
    assert (baselines["random"]["verdict"], baselines["flat"]["profit"]) == ("no edge", 0)
    assert result["price_move"] - result["spread_cost"] - result["depth_cost"] - result["fees"] == pytest.approx(
        result["profit"]
    )
    fees, latencies = (
        {point[key]: point["profit"] for point in result[sweep]}
        for sweep, key in (("fee_sweep", "fee_bps"), ("latency_sweep", "latency_ms"))
    )
    assert fees[0] > fees[0.2] == result["profit"] == latencies[10] > latencies[1000]
    with (run / "backtest-1" / "ledger.csv").open() as ledger:
        rows = list(csv.DictReader(ledger))
    assert sum(float(row["cash_flow"]) for row in rows) == pytest.approx(result["profit"])
    assert all(row["fill_time"] > row["decision_time"] for row in rows)
    page = (run / "backtest-1" / "report.html").read_text()
    assert (page.count("<svg"), "<b>" in page, "&lt;b&gt;" in page) == (5, False, True)


@pytest.mark.slow
def test_an_agent_clearly_beats_the_linear_baseline_on_a_signal_that_is_not_linear(tmp_path, device_name):
    file, run = tmp_path / "books.parquet", tmp_path / "run"
    succeeds("market", "synth", file, "--signal", "product", "--seed", 13)
    succeeds(
        "market",
        "train",
        file,
        "--fee-bps",
        0.2,
        "--steps",
        "60k",
        "--actors",
        0,
        "--device",
        device_name,
        "--out",
        run,
    )
    result = backtest(run)
    assert result["verdict"] == "edge"
    assert result["profit"] > 1.4 * result["baselines"]["linear"]["profit"]


@pytest.mark.slow
def test_an_agent_finds_no_edge_in_a_random_walk(tmp_path, device_name):
    write_books(synthetic_books(30_000, 0, 12), tmp_path / "walk.csv.gz")
    succeeds(
        "market",
        "train",
        tmp_path / "walk.csv.gz",
        "--fee-bps",
        0,
        "--steps",
        "20k",
        "--actors",
        0,
        "--device",
        device_name,
        "--out",
        tmp_path / "run",
    )
    assert backtest(tmp_path / "run")["verdict"] in ("no edge", "never traded", "too little data")


@pytest.mark.gpu
def test_with_the_actor_on_the_gpu_the_same_seed_gives_the_same_weights(tmp_path):
    write_books(synthetic_books(6000, 1, 0), file := tmp_path / "books.parquet")
    for run in (tmp_path / "first", tmp_path / "second"):
        result = distrib("market", "train", file, "--steps", "20k", "--device", "cuda", "--out", run)
        assert "Actors: 1 on the GPU" in result.stdout + result.stderr
    assert summary(tmp_path / "first")["weights_sha256"] == summary(tmp_path / "second")["weights_sha256"]


def test_actors_share_the_books_through_the_object_store(ray_cluster):
    _, _, environment, _ = market_of(synthetic_books(5000, 1, 0))
    own, shared = (recipe.make(1).envs.simulator.tape for recipe in (environment, ray.get(ray.put(environment))))
    assert own.features.flags.writeable
    assert not (shared.features.flags.writeable or shared.prices.flags.writeable)  # mapped, not copied


@pytest.fixture(scope="module")
def two_folds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    write_books(synthetic_books(6000, 1, 0), folder / "books.csv")
    succeeds(
        "market",
        "train",
        folder / "books.csv",
        "--actors",
        0,
        "--folds",
        2,
        "--steps",
        2000,
        "--set",
        "max_units=2",
        "--device",
        "cpu",
        "--out",
        folder / "run",
        *QUICK,
    )
    return folder


def test_folds_are_resumed_together_and_judged_together(two_folds, tmp_path):
    run = shutil.copytree(two_folds / "run", tmp_path / "run")
    shutil.rmtree(run / "fold-2")
    assert_refused(distrib("market", "backtest", run), "fold-2 holds no policy yet")
    assert_refused(distrib("export", run, tmp_path / "a.onnx"), "each fold")
    succeeds("resume", run)
    assert len(events(run / "fold-1", "start")) == 1
    assert summary(run / "fold-2")["weights_sha256"] == summary(two_folds / "run" / "fold-2")["weights_sha256"]
    assert (
        json.loads(succeeds("eval", run / "fold-2", "--json"))["mean_return"]
        == summary(run / "fold-2")["best_eval_return"]
    )
    first, second = backtest(run), backtest(run, "--fee-per-lot", 0.001)
    assert (first["verdict"], first["fees"], first["times_played"], second["times_played"]) == (
        "fees not given",
        0,
        1,
        2,
    )
    assert second["fees"] == pytest.approx(0.001 * second["turnover"])
    assert sum(fold["profit"] for fold in first["folds"]) == pytest.approx(first["profit"])


def test_other_files_are_played_only_where_the_run_has_not_seen_them(two_folds, tmp_path):
    run = shutil.copytree(two_folds / "run", tmp_path / "run")
    write_books(synthetic_books(6000, 1, 0).rows(slice(2000)), tmp_path / "seen.csv")
    write_books(synthetic_books(6000, 1, 5), tmp_path / "unrelated.csv")  # over the same hours
    assert_refused(
        distrib("market", "backtest", run, tmp_path / "seen.csv"),
        "seen.csv is from the time that this run was trained",
    )
    assert backtest(run, two_folds / "books.csv")["decisions"] < 6000 * 0.15
    assert backtest(run, tmp_path / "unrelated.csv")["decisions"] > 5900


def test_books_that_have_changed_since_training_are_refused(two_folds, tmp_path):
    run = shutil.copytree(two_folds / "run", tmp_path / "run")
    write_books(synthetic_books(6000, 1, 1), tmp_path / "books.csv")
    settings = run / "fold-1" / "settings.json"
    settings.write_text(settings.read_text().replace(str(two_folds), str(tmp_path)))
    assert_refused(distrib("market", "backtest", run), "books.csv has changed since")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "short.csv"], "short.csv has too few rows for the split"),
        (["train", "short.csv", "--fee-bps", "-1"], "'fee_bps'"),
        (["train", "short.csv", "--set", "max_unit=3"], "Did you mean 'max_units'"),
        (["train", "empty.csv"], "empty.csv.*empty"),
        (["synth", "short.csv"], "short.csv: File exists"),
    ],
)
def test_a_bad_market_request_is_refused_and_leaves_nothing(tmp_path, arguments, message):
    write_books(synthetic_books(100, 1, 0), tmp_path / "short.csv")
    (tmp_path / "empty.csv").touch()
    assert_refused(distrib("market", *arguments, cwd=tmp_path), message)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty.csv", "short.csv"]
    assert (tmp_path / "short.csv").read_text().count("\n") == 101


def test_inspect_prints_what_synth_wrote(two_folds):
    facts = json.loads(succeeds("market", "inspect", two_folds / "books.csv", "--json"))
    assert (facts["rows"], facts["levels"], facts["first_bid"], facts["first_ask"]) == (6000, 5, 100, 100.01)
    shown = succeeds("market", "inspect", two_folds / "books.csv", "--column", "bid_size=")
    assert "unused columns          bid_size_1, " in shown
