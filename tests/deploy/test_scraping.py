"""A real Prometheus, with the committed configuration, watches one real run."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
import yaml

pytestmark = pytest.mark.slow

NAME = """<script>alert("it's")\\ (a|b).* `$run` {x="y"}"""
PATIENCE = 180  # seconds; only a failing test waits this long


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE) as response:
        return response.read().decode()


@dataclass
class Watch:
    address: str
    trainer: subprocess.Popen
    log: Path

    def query(self, expression):
        answer = fetch(f"http://{self.address}/api/v1/query?{urlencode({'query': expression})}")
        return json.loads(answer)["data"]["result"]

    def until(self, expression):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline and self.trainer.poll() is None:
            with suppress(URLError):  # Prometheus may still be starting
                if result := self.query(expression):
                    return result
            time.sleep(0.2)
        pytest.fail(f"No data for {expression}\n{self.log.read_text()}")


@contextmanager
def running(command, log):
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("DISTRIB_") and name != "RAY_ADDRESS"
    }
    with log.open("a") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=variables)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def watch(promtool, deploy, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scraping")
    targets, log = scratch / "targets", scratch / "log"  # Prometheus starts before the run makes that folder
    config = yaml.safe_load((deploy / "prometheus/prometheus.yml").read_text())
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(deploy / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["file_sd_configs"][0]["files"] = [str(targets / "*.json")]
    (scratch / "prometheus.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    server = ["prometheus", f"--config.file={scratch}/prometheus.yml", f"--web.listen-address={address}"]
    train = [sys.executable, "-m", "distrib", "train", "FrozenLake-v1", "--out", scratch / NAME]  # it has a measure
    settings = ["steps=100M", "actors=1", "envs_per_actor=16", "capacity=20k", "device=cpu", "eval_every=5k"]
    settings += ["eval_episodes=2", "checkpoint_every=2", f"discovery_dir={targets}"]
    with (
        running([*server, f"--storage.tsdb.path={scratch}/data"], log),
        running([*train, *(f"--set={setting}" for setting in settings)], log) as trainer,
    ):
        watch = Watch(address, trainer, log)
        watch.until("distrib_eval_return and rate(distrib_updates_total[1m]) > 0")
        yield watch


def test_the_runs_name_arrives_as_it_is_on_every_series(watch):
    names = watch.query('count by (run) ({__name__=~"distrib_.+"})')
    assert [series["metric"] for series in names] == [{"run": NAME}]


def test_promtool_accepts_the_metrics(watch, promtool):
    (series,) = watch.until("distrib_steps_total")
    page = fetch(f"http://{series['metric']['instance']}/metrics")
    assert "distrib_isv_gamma{" in page
    promtool("check", "metrics", text=page)


def test_every_dashboard_query_returns_data_for_the_chosen_run(watch, deploy):
    dashboard = json.loads((deploy / "grafana/dashboards/distrib.json").read_text())
    (variable,) = dashboard["templating"]["list"]
    listing = re.fullmatch(r"query_result\((.*)\)", variable["query"])[1]
    (choice,) = watch.query(listing.replace("$__range", "1h"))
    # Grafana prints each result like this, and applies the variable's expression to the text.
    printed = "{" + ",".join(f'{key}="{value}"' for key, value in choice["metric"].items()) + "} 1 0"
    option = re.search(variable["regex"].strip("/").replace("(?<", "(?P<"), printed)
    assert option["text"] == NAME

    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    assert queries
    for query in queries:
        query = query.replace("$__rate_interval", "1m")
        assert watch.query(query.replace("$run", option["value"])), query
        assert not watch.query(query.replace("$run", "0")), query


def test_every_series_that_a_rule_names_is_served(watch, deploy):
    rules = "".join(path.read_text() for path in (deploy / "prometheus").glob("*.yml"))
    served = {series["metric"]["__name__"] for series in watch.query('{job="distrib"}')}
    assert set(re.findall(r"distrib_\w+", rules)) <= served


def test_a_killed_learner_is_found_again_at_its_new_port_and_raises_an_alert(watch):
    (before,) = watch.until("distrib_steps_total")
    for process in psutil.Process(watch.trainer.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "".join(process.cmdline()).startswith("ray::LearnerWorker"):
                process.kill()
                break
    else:
        pytest.fail("The run has no learner process.")

    (after,) = watch.until('distrib_restarts_total{role="learner"} == 1')
    assert after["metric"]["instance"] != before["metric"]["instance"]
    assert after["metric"]["run_key"] == before["metric"]["run_key"]
    (alert,) = watch.until('ALERTS{alertname="DistribWorkerRestarted", role="learner", alertstate="firing"}')
    assert alert["metric"]["run"] == NAME
