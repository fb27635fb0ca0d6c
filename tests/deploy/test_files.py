"""What can be checked of the files in deploy/ without Grafana, Docker or Kubernetes."""

import json
import shlex
import subprocess
import sys
from unittest import mock

import pytest
import yaml
from typer.testing import CliRunner

from deploy.generate import generated
from distrib.cli import app
from distrib.isv import CONTROLLERS


def load(path):
    return yaml.safe_load(path.read_text())


@pytest.fixture
def panels(deploy):
    dashboard = json.loads((deploy / "grafana/dashboards/distrib.json").read_text())
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def test_the_generated_files_are_up_to_date():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run `python -m deploy.generate`"


def test_the_dashboard_shows_each_knob_with_its_bounds_and_each_signal_with_its_target(panels):
    shown = [{target["legendFormat"] for target in panel["targets"]} for panel in panels]
    for controller in CONTROLLERS:
        wanted = [{knob.name, *(knob.bounds or ())} for knob in controller.knobs]
        for names in (*wanted, {controller.signal, controller.target} - {None}):
            assert any(names <= together for together in shown), names


def test_the_dashboard_leads_with_the_return_and_shows_a_short_run(deploy, panels):
    dashboard = json.loads((deploy / "grafana/dashboards/distrib.json").read_text())
    assert (panels[0]["title"], dashboard["time"]["from"]) == ("Return", "now-5m")
    assert load(deploy / "prometheus/prometheus.yml")["global"]["scrape_interval"] == "1s"
    (scale,) = (panel for panel in panels if panel["title"] == "reward_scale")
    assert [it["properties"][0]["value"]["viz"] for it in scale["fieldConfig"]["overrides"]] == [True, True]


def test_compose_mounts_no_folder_that_a_reboot_removes(deploy):
    mount = load(deploy / "compose.yaml")["services"]["prometheus"]["volumes"][-1]
    assert (mount["source"], mount["read_only"]) == ("${DISTRIB_DISCOVERY_DIR:-/tmp}", True)


def test_the_dashboard_reads_from_the_provisioned_source(deploy, panels):
    (source,) = load(deploy / "grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}


def test_promtool_accepts_the_configuration(promtool, deploy):
    promtool("check", "config", deploy / "prometheus/prometheus.yml")


def test_the_compose_file_meets_its_schema(deploy):
    pytest.importorskip("check_jsonschema")
    checker = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    done = subprocess.run([*checker, deploy / "compose.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_compose_listens_on_loopback_and_makes_no_account(deploy):
    services = load(deploy / "compose.yaml")["services"]
    grafana = services["grafana"]["environment"]
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    assert grafana["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert grafana["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert not any("ports" in service for service in services.values())


def test_the_ray_job_keeps_its_results_and_tells_its_prometheus_where_the_learner_is(deploy):
    claim, job = load(deploy / "results.yaml"), load(deploy / "rayjob.yaml")  # apart, so that deleting the job is safe
    with mock.patch("distrib.run.session.start") as start:
        result = CliRunner().invoke(app, shlex.split(job["spec"]["entrypoint"])[1:])
    assert result.exit_code == 0, result.output
    settings = start.call_args.args[1]

    pod = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    head, prometheus = (
        {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
        for container in pod["containers"]
    )
    assert head[str(settings.out.parent)]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    (scrape,) = load(deploy / "prometheus/prometheus.yml")["scrape_configs"]
    watched = scrape["file_sd_configs"][0]["files"][0].removesuffix("/*.json")
    assert prometheus[watched] == head[str(settings.discovery_dir)]
    assert settings.metrics_host == "0.0.0.0"
