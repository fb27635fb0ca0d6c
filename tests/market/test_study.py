import numpy as np

from distrib import trading
from distrib.market import splits
from distrib.market.settings import MarketSettings
from distrib.market.synth import synthetic_books


def test_a_run_prepares_each_span_once_and_ends_with_its_profit_on_validation(monkeypatch, capsys, tmp_path):
    rows, make_tape = [], splits.make_tape
    monkeypatch.setattr(splits, "make_tape", lambda books, *rest: rows.append(len(books)) or make_tape(books, *rest))
    trading.train(trading.synth(tmp_path / "books.parquet", 1000), fee_bps=1, steps=64, actors=0, out=tmp_path / "run")
    assert sorted(rows) == [150, 150, 700]
    assert "Profit on the validation span: " in capsys.readouterr().err


def test_the_first_tape_is_the_one_that_a_resume_makes():
    books = synthetic_books(2000, 1, 0)
    market, first = splits.market_and_first_tape(books, MarketSettings(fee_bps=2), (), "books")
    assert market.timing.horizon > 4
    np.testing.assert_equal(vars(first), vars(market.tape(books.rows(slice(1400)), "books", held_out=False)))
