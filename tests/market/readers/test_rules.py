"""Runs of format 1 keep the books that they were trained on."""

import json
import shutil

import pytest

from distrib.market.readers.options import FIRST_RULES
from tests.market.readers.misread_files import FILES
from tests.processes import ROOT, distrib, summary

# How the fingerprints began that release 83256c4 gave, and what the warning says.
PLAIN = "3d0a44643cfe7ad9"
RELEASED = {
    "sizes": (PLAIN, "would find levels with sizes: 1, not 0"),
    "products": (PLAIN, "several instruments: A, B"),
    "jumps": ("ebccd7e3cd2d470b", "probably several instruments"),
    "no symbol": (PLAIN, "states no symbol"),
    "roll": (PLAIN, "rolls to another contract: 1, not 0"),
    "bad books": (PLAIN, "rows that are not traded on: 5, not 0"),
    "n/a": ("8b82fa8ae8d80bf6", "rows: 600, not 599"),
    "milliseconds": ("822060c7c90b5d75", "other times or prices"),
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_misread_file_gives_the_books_that_it_gave_with_a_warning(load, name):
    (text, options), (fingerprint, cause) = FILES[name], RELEASED[name]
    loaded = load(text, rules=FIRST_RULES, **options)
    assert loaded.books.fingerprint().startswith(fingerprint)
    assert cause in loaded.misread
    assert loaded.misread in loaded.notes


def test_a_file_that_was_read_well_gets_no_warning(load):
    loaded = load(FILES["clean"][0], rules=FIRST_RULES)
    assert (loaded.books.fingerprint()[:16], loaded.misread, loaded.notes) == (PLAIN, None, ())


def test_a_file_that_the_first_rules_refuse_is_read_by_the_present_ones(load):
    assert len(load(FILES["n/a"][0], rules=FIRST_RULES).books) == 600


def test_a_released_run_backtests_and_resumes_though_its_file_now_shows_sizes(write, tmp_path):
    """The fixture is a run of release 83256c4, whose own backtest gave a profit of -1 in 10 fills."""
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1-market", tmp_path / "run")
    write(FILES["sizes"][0])

    def succeeds(*arguments):
        result = distrib(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result

    result = json.loads(succeeds("market", "backtest", run, "--json").stdout)
    assert (result["profit"], result["fills"]) == (-1, 10)
    assert any("they misread these" in note for note in result["notes"])
    assert "they misread these" in succeeds("resume", run, "--steps", 900, "--set", "actors=0").stderr
    assert summary(run)["steps"] >= 900
    assert "they misread these" in succeeds("market", "backtest", run).stdout
    write(FILES["jumps"][0])
    assert "has changed since" in distrib("market", "backtest", run, cwd=tmp_path).stderr
