"""The Grafana dashboard: learning, then every controller, markets, throughput and faults."""

from dataclasses import dataclass, fields, replace
from itertools import count
from string import ascii_uppercase
from typing import Any

from distrib.isv import ABSENT, BY_NAME, CONTROLLERS, Controller
from distrib.monitoring.status import Status

_SOURCE = {"type": "prometheus", "uid": "distrib-prometheus"}
_OF_RUN = '{run_key="$run"}'  # prometheus.yml says why this is not the name
_ACROSS, _WIDTH, _HEIGHT = 4, 6, 7  # panels in a row, and the cells of each in Grafana's grid of 24
_LOGARITHMIC_RATIO = 100  # of a knob's bounds
_DRAWN_RATIO = 1e5  # bounds that are further apart would leave the knob a flat line
_READINGS = {field.name: field.metadata for field in fields(Status) if field.metadata}


@dataclass(frozen=True)
class Line:
    legend: str
    query: str
    dashed: bool = False
    drawn: bool = True  # if not, it is only in the legend and the tooltip, and does not stretch the axis


@dataclass(frozen=True)
class Panel:
    title: str
    description: str
    lines: tuple[Line, ...]
    unit: str = "short"
    logarithmic: bool = False


def dashboard() -> dict[str, Any]:
    panels: list[dict[str, Any]] = []
    ids, top = count(1), 0
    for title, members in _sections().items():
        place = {"x": 0, "y": top, "w": _ACROSS * _WIDTH, "h": 1}
        panels.append({"id": next(ids), "type": "row", "title": title, "collapsed": False, "gridPos": place})
        for index, panel in enumerate(members):
            row, column = divmod(index, _ACROSS)
            place = {"x": column * _WIDTH, "y": top + 1 + row * _HEIGHT, "w": _WIDTH, "h": _HEIGHT}
            panels.append({"id": next(ids), "gridPos": place, **_time_series(panel)})
        top = place["y"] + place["h"]
    return {
        "uid": "distrib",
        "title": "distrib",
        "description": "Written by `python -m deploy.generate`.",
        "schemaVersion": 39,
        "editable": False,
        "graphTooltip": 1,  # one crosshair for all panels
        "refresh": "5s",
        "time": {"from": "now-5m", "to": "now"},
        "templating": {"list": [_run_variable()]},
        "panels": panels,
    }


def _run_variable() -> dict[str, Any]:
    return {
        "name": "run",
        "label": "Run",
        "type": "query",
        "datasource": _SOURCE,
        "query": "query_result(count by (run, run_key) (last_over_time(distrib_steps_total[$__range])))",
        "regex": r'/run="(?<text>.*)",\s*run_key="(?<value>\d+)"/',
        "refresh": 2,  # when the time range changes
        "sort": 1,
    }


def _sections() -> dict[str, list[Panel]]:
    sections = {
        "Learning": [
            _readings("Return", "episode_return", "eval_return", "eval_standard_error", "episode_standard_error"),
            _readings("Episode length", "mean_episode_length"),
            Panel(
                "Your measures",
                "Means of the numbers in the last info of training and evaluation episodes",
                tuple(
                    Line(f"{kind} {{{{key}}}}", f"max by (key) (distrib_{kind}_measure{_OF_RUN})")
                    for kind in ("episode", "eval")
                ),
            ),
            *map(_signal, ("value_loss", "td_error", "mean_q", "ppo_loss")),
            _readings("Steps", "steps"),
            _readings("Updates", "updates"),
            _readings("Episodes", "episodes"),
        ],
        "Controllers": [panel for controller in CONTROLLERS for panel in _knob_and_signal(controller)],
        "Markets": [
            Panel(
                name,
                f"{BY_NAME[name].help}. Zero without a market.",
                (Line(name, f"clamp_min(max(distrib_isv_{name}{_OF_RUN}), 0)"),),
            )
            for name in ("gated_share", "forecast_loss")
        ],
        "Throughput": [
            _readings("Steps a second", "steps_per_second"),
            _readings("Updates a second", "updates_per_second"),
            Panel(
                "Where the time goes",
                "Share of the learner's time. Acting is time spent waiting for actors.",
                tuple(
                    Line(activity, f"sum(rate(distrib_{activity}_seconds_total{_OF_RUN}[$__rate_interval]))")
                    for activity in ("acting", "transfer", "learning")
                ),
                "percentunit",
            ),
            _readings("Lag", "lag_rows"),
            _readings("Replay", "replay_rows", "pool_rows"),
            _readings("Replay filled", "replay_fill_ratio", unit="percentunit"),
        ],
        "Faults": [
            Panel(
                "Restarts",
                "Workers that were replaced",
                (Line("{{role}}", f"max by (role) (distrib_restarts_total{_OF_RUN})"),),
            ),
            _readings("Skipped as not finite", "skipped_rows", "skipped_updates"),
            _signal("clipped_mass"),
        ],
    }
    queries = " ".join(line.query for part in sections.values() for panel in part for line in panel.lines)
    if others := [_readings(name, name) for name in _READINGS if _series(name) not in queries]:
        sections["Other"] = others
    return sections


def _knob_and_signal(controller: Controller) -> tuple[Panel, Panel]:
    bounds = dict.fromkeys(name for knob in controller.knobs for name in knob.bounds or ())
    limits = [BY_NAME[name].default for name in bounds]
    drawn = not limits or max(limits) <= _DRAWN_RATIO * min(limits)
    knobs = Panel(
        controller.name,
        ". ".join(BY_NAME[knob.name].help for knob in controller.knobs),
        (
            *(_slot(knob.name) for knob in controller.knobs),
            *(replace(_slot(name, dashed=True), drawn=drawn) for name in bounds),
        ),
        logarithmic=bool(limits) and max(limits) > _LOGARITHMIC_RATIO * min(limits) > 0,
    )
    target = [_slot(controller.target, dashed=True)] if controller.target else []
    return knobs, Panel(
        f"{controller.name}: signal", BY_NAME[controller.signal].help, (_slot(controller.signal), *target)
    )


def _signal(name: str) -> Panel:
    return Panel(name, BY_NAME[name].help, (_slot(name),))


def _slot(name: str, dashed: bool = False) -> Line:
    """`max` joins the instances of a learner that has restarted into one line."""
    present = " >= 0" if BY_NAME[name].role == "signal" and BY_NAME[name].default == ABSENT else ""
    return Line(name, f"max(distrib_isv_{name}{_OF_RUN}{present})", dashed)


def _readings(title: str, *names: str, unit: str = "short") -> Panel:
    lines = tuple(Line(name, f"max({_series(name)})") for name in names)
    return Panel(title, ". ".join(_READINGS[name]["help"] for name in names), lines, unit)


def _series(name: str) -> str:
    return f"distrib_{name}{'_total' if _READINGS[name]['kind'] == 'counter' else ''}{_OF_RUN}"


def _time_series(panel: Panel) -> dict[str, Any]:
    scale = {"type": "log", "log": 10} if panel.logarithmic else {"type": "linear"}
    dashes = [
        {"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [6, 6]}},
        {"id": "color", "value": {"mode": "fixed", "fixedColor": "gray"}},
    ]
    hidden = [{"id": "custom.hideFrom", "value": {"viz": True, "legend": False, "tooltip": False}}]
    return {
        "type": "timeseries",
        "title": panel.title,
        "description": panel.description,
        "datasource": _SOURCE,
        "targets": [
            {"refId": letter, "expr": line.query, "legendFormat": line.legend}
            for letter, line in zip(ascii_uppercase, panel.lines, strict=False)
        ],
        "fieldConfig": {
            "defaults": {"unit": panel.unit, "custom": {"scaleDistribution": scale, "showPoints": "auto"}},
            "overrides": [
                {"matcher": {"id": "byName", "options": line.legend}, "properties": dashes if line.drawn else hidden}
                for line in panel.lines
                if line.dashed
            ],
        },
    }
