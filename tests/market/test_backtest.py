"""What stands beside a verdict, and a user's own column from the file to a live policy."""

import csv
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet
import pytest

import distrib
from distrib import DistribError, trading
from distrib.market.headline import headline
from distrib.market.synth import synthetic_books
from tests import processes

SPACING_MS = 300
SMALL = {"steps": 4000, "learning_starts": 256, "eval_every": 0, "episode_steps": 64, "actors": 0, "quiet": True}


def write_with_signal(path, rows, seed, name="alpha"):
    """Sparse quotes with no sizes, whose planted signal shows only in a column that is blank in every fourth row."""
    books = synthetic_books(rows, 1, seed)
    signal = books.bid_sizes[:, 0] / (books.bid_sizes[:, 0] + books.ask_sizes[:, 0])
    columns = {
        "time": books.times[0] + (seed * 10**6 + np.arange(rows)) * SPACING_MS * 10**6,
        "bid": books.bid_prices[:, 0],
        "ask": books.ask_prices[:, 0],
        name: pa.array(signal, mask=np.arange(rows) % 4 == 3),
        "next_bid": np.append(books.bid_prices[1:, 0], np.nan),
    }
    pyarrow.parquet.write_table(pa.table(columns), path)
    return path


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    return write_with_signal(tmp_path_factory.mktemp("signal") / "books.parquet", 12_000, 0)


@pytest.fixture(scope="module")
def run(books):
    return trading.train(books, reading={"features": ["alpha"]}, fee_bps=0.1, out=books.parent / "run", **SMALL)


@pytest.fixture(scope="module")
def result(run):
    return trading.backtest(run)


def test_the_agent_and_the_linear_baseline_both_profit_from_the_users_column(result):
    assert (result["verdict"], result["baselines"]["linear"]["verdict"], result["warnings"]) == ("edge", "edge", [])
    weights = result["folds"][0]["linear"]["weights"]
    assert max(weights, key=weights.get) == "column:alpha"


def test_the_terminal_and_the_report_give_the_headline_beside_the_verdict(run, result):
    lines = processes.distrib("market", "backtest", run).stdout.splitlines()
    assert lines[0].startswith("Verdict: edge")
    assert lines[1:5] == result["headline"]
    assert f"'linear' earns {result['baselines']['linear']['profit']:,.5g}, with the verdict 'edge'" in lines[1]
    assert lines[2] in Path(result["report"]).read_text()


def test_an_agent_that_a_baseline_beats_is_said_to_earn_less(result):
    best = result["baselines"]["linear"]["profit"]
    first, *_ = headline(result | {"profit": best / 4})
    assert f"The agent earns {best / 4:,.5g}, less than the best baseline: 'linear'" in first


def test_the_tests_length_and_the_fee_at_which_it_breaks_even_are_given(result):
    assert result["test_seconds"] == pytest.approx((result["decisions"] - 1) * SPACING_MS / 1000)
    fee_of_one_point = result["fees"] / 0.1
    assert result["break_even_fee_bps"] == pytest.approx(0.1 + result["profit"] / fee_of_one_point)
    minutes, fee = result["test_seconds"] / 60, result["break_even_fee_bps"]
    assert f"covers {minutes:.3g} minutes. The agent breaks even at a fee of {fee:.3g} bps" in result["headline"][1]


def test_random_is_the_middle_of_many_draws(result):
    draws = result["random_draws"]
    assert (draws["draws"], draws["as_good"]) == (200, 0)
    assert draws["low"] < draws["median"] < draws["high"] < result["profit"]
    spread = draws["high"] - draws["low"]
    assert result["baselines"]["random"]["profit"] == pytest.approx(draws["median"], abs=spread / 20)


def test_the_real_delay_is_that_of_the_next_book(result):
    assert (result["latency_ms"], result["delay_ms"]["median"]) == (10, SPACING_MS)
    assert f"the real delay was {SPACING_MS} ms" in result["headline"][3]


def test_a_backtest_at_another_fee_says_why_it_may_differ_from_the_sweep(run, result):
    explained = ["played afresh" in " ".join(it["notes"]) for it in (result, trading.backtest(run, fee_bps=5))]
    assert explained == [False, True]


def test_other_files_need_the_same_columns_under_any_name(run, tmp_path):
    other = write_with_signal(tmp_path / "other.parquet", 2000, 1, name="beta")
    assert trading.backtest(run, other, reading={"features": ["beta"]})["profit"] > 0
    with pytest.raises(DistribError, match="alpha"):
        trading.backtest(run, other)
    with pytest.raises(DistribError, match="trained with 1 --feature"):
        trading.backtest(run, other, reading={"features": ["beta", "next_bid"]})


def test_training_and_the_backtest_both_name_a_look_ahead(books, tmp_path):
    arguments = "--feature", "alpha", "--feature", "next_bid", "--steps", 600, "--actors", 0, "--out", tmp_path
    trained = processes.distrib("market", "train", books, *arguments, "--set", "eval_every=0")
    (warning,) = trading.backtest(tmp_path)["warnings"]
    assert "'next_bid' is a likely look-ahead" in warning
    assert warning in " ".join((trained.stdout + trained.stderr).split())


def test_an_exported_policy_fed_by_an_observer_makes_the_backtests_trades(run, tmp_path):
    later = write_with_signal(tmp_path / "later.parquet", 700, 2)
    rows = pyarrow.parquet.read_table(later).to_pylist()
    with Path(trading.backtest(run, later)["ledger"]).open() as ledger:
        expected = [float(it["quantity"]) * (1 if it["side"] == "buy" else -1) for it in csv.DictReader(ledger)]

    session = onnxruntime.InferenceSession(distrib.export(run, tmp_path / "policy.onnx"))
    observer, position, order, traded = trading.observer(run), 0, 0, []
    for row in rows[16:-2]:  # a backtest gives up its first decisions, and closes on the last book
        if order:
            observer.fill(order, row["ask" if order > 0 else "bid"])
            position += order
            traded.append(order)
        observation = observer.observe(row["time"], row["bid"], row["ask"], {"alpha": row["alpha"]})
        (target,) = session.run(["action"], {"observation": observation[None]})[0]
        order = (0 if observer.must_close else target) - position
    # The backtest's first episode also looks back on the books that it gave up.
    assert len(traded) > 30
    assert ",".join(f"{order:g}" for order in traded[-25:]) in ",".join(f"{order:g}" for order in expected)
