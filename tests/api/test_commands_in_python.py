"""Whatever the command line does, Python does."""

import json

import pytest

import distrib
from distrib import DistribError, trading
from distrib.cli import app, market
from tests import processes
from tests.api.shop import SHOP
from tests.local_run import SMALL


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    return trading.synth(tmp_path_factory.mktemp("books") / "books.csv", 6000, seed=3)


@pytest.mark.parametrize(("commands", "module"), [(app, distrib), (market.app, trading)])
def test_every_command_has_a_public_function(commands, module):
    assert {command.callback.__name__ for command in commands.registered_commands} <= set(module.__all__)


def test_settings_come_from_a_file_and_keywords_win_over_it(tmp_path):
    (tmp_path / "settings.toml").write_text("steps = 200\nseed = 7\nactors = 0\nquiet = true")
    run = distrib.train(SHOP, tmp_path / "settings.toml", seed=8, out=tmp_path / "run")
    assert run.steps == 200
    assert json.loads((run.run / "settings.json").read_text())["settings"]["seed"] == 8


def test_books_are_inspected_as_by_the_command(books):
    printed = processes.distrib("market", "inspect", books, "--levels", 2, "--column", "time=1", "--json").stdout
    (found,) = trading.inspect(books.parent.glob("*.csv"), reading={"levels": 2, "columns": {"time": 1}})
    assert (found, found["rows"], found["levels"]) == (json.loads(printed), 6000, 2)


def test_a_market_is_trained_with_its_own_defaults_and_backtested_as_by_the_command(books, tmp_path):
    settings = distrib.Settings(**SMALL | {"steps": 600, "actors": 0, "quiet": True})
    run = trading.train(str(books), settings, reading={"levels": 1}, fee_bps=0.2, out=tmp_path)
    assert json.loads((run / "settings.json").read_text())["settings"]["gap_widening"] == 0
    result = trading.backtest(run, fee_bps=1)
    printed = json.loads(processes.distrib("market", "backtest", run, "--fee-bps", 1, "--json").stdout)
    assert (result["terms"]["fee_bps"], result["times_played"], printed["times_played"]) == (1, 1, 2)
    assert all(result[key] == printed[key] for key in ("verdict", "profit", "fee_sweep", "decisions"))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (trading.inspect, {"reading": {"timezone": "UTC"}}, "Did you mean 'time_zone'"),
        (trading.inspect, {"reading": {"levels": "many"}}, "Bad value 'many' for 'levels'"),
        (trading.inspect, {"reading": "ES"}, "Bad value 'ES' for 'reading'"),
        (trading.train, {"fees_bps": 1}, "Did you mean 'fee_bps'"),
        (trading.synth, {"edge": 2}, "'edge' from 0 to 1"),
        (trading.backtest, {"files": 3}, "names of order-book files"),
        (trading.backtest, {"fee_bps": -1}, "Bad value -1 for 'fee_bps'"),
    ],
)
def test_a_mistaken_call_on_books_gets_a_message(books, function, arguments, message):
    with pytest.raises(DistribError, match=message):
        function(books, **arguments)


@pytest.mark.slow
def test_the_doctor_gives_its_findings():
    verdicts = {check.name: check.verdict for check in distrib.doctor()}
    assert (verdicts["CPU"], verdicts["Ray"]) == ("ok", "ok")
