import io
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

from distrib import isv
from distrib.monitoring.display import Display
from distrib.monitoring.status import Status
from tests.builders import make_isv
from tests.local_run import LocalRun

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def run():
    return LocalRun("CartPole-v1", steps=2000, capacity=8000).advance()


def test_the_learner_serves_every_slot_with_its_help_on_loopback(run):
    assert run.learner._metrics._server.server_address[0] == "127.0.0.1"
    text = OPENER.open(f"http://127.0.0.1:{run.port}/metrics").read().decode()
    families = {family.name: family for family in text_string_to_metric_families(text)}
    for name, value in isv.named(run.report.snapshot.isv).items():
        family = families[f"distrib_isv_{name}"]
        assert (family.type, family.documentation, family.samples[0].value) == (
            "gauge",
            isv.BY_NAME[name].help,
            value,
        )
    values = {name: family.samples[0].value for name, family in families.items() if family.samples}
    assert (values["distrib_steps"], values["distrib_updates"], values["distrib_skipped_rows"]) == (
        2000,
        218,
        0,
    )
    assert values["distrib_replay_fill_ratio"] == pytest.approx(0.26, abs=0.02)
    assert min(values["distrib_steps_per_second"], values["distrib_episode_return"], values["distrib_lag_rows"]) > 0


def test_the_port_is_read_only(run):
    with pytest.raises(urllib.error.HTTPError, match="405"):
        OPENER.open(f"http://127.0.0.1:{run.port}/metrics", data=b"gamma=0.5")


@pytest.mark.parametrize("terminal", [False, True])
def test_the_display_shows_steps_return_speed_and_knobs(terminal):
    with Display(5000, quiet=False) as display:
        display._console = Console(
            file=io.StringIO(), force_terminal=terminal, width=120, height=40, markup=False, _environ={}
        )
        display._has_panel = terminal
        display.show(
            Status(make_isv(gamma=0.9, gamma_frozen=1), steps=1200, episode_return=21.5, steps_per_second=3400)
        )
    text = display._console.file.getvalue()
    assert all(part in text for part in ("steps 1,200/5,000", "return 21.5", "3,400 steps/s", "gamma", "0.9*", "kappa"))
    assert ("\x1b" in text) == terminal
