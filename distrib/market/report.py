"""The backtest as one page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from distrib.market.play import Ledger
from distrib.monitoring.report.charts import COLOURS, GREY, RED, THIRD, chart, line
from distrib.monitoring.report.page import write_page

_MOST_MARKS = 400  # fills drawn on the price


def write_report(
    path: Path,
    name: str,
    result: Mapping[str, Any],
    ledgers: Sequence[Ledger],
    others: Mapping[str, Sequence[Ledger]],
) -> None:
    write_page(
        path,
        "distrib.market",
        "backtest.html",
        name=name,
        result=result,
        most_marks=_MOST_MARKS,
        trading=chart(
            lambda price, position: _draw_trading(price, position, ledgers),
            "Price with the fills, and position",
            height=5,
            rows=2,
        ),
        equity=chart(lambda axes: _draw_equity(axes, {"agent": ledgers, **others}), "Equity beside the baselines"),
        parts=chart(lambda axes: _draw_parts(axes, result), "The profit's parts", width=THIRD, height=2.6),
        fees=_sweep(result["fee_sweep"], "fee_bps", result["terms"]["fee_bps"], "fee, basis points"),
        latencies=_sweep(result["latency_sweep"], "latency_ms", result["latency_ms"], "latency, ms"),
    )


def _draw_trading(price: Axes, position: Axes, ledgers: Sequence[Ledger]) -> None:
    mids = np.concatenate([ledger.tape.mids for ledger in ledgers])
    firsts = np.cumsum([0, *(len(ledger.tape) for ledger in ledgers)])
    steps = np.concatenate([first + ledger.fills.decisions for first, ledger in zip(firsts, ledgers, strict=False)])
    quantities, values = (
        np.concatenate([getattr(ledger.fills, name) for ledger in ledgers]) for name in ("quantities", "values")
    )
    shown = np.zeros(len(steps), bool)
    shown[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_MARKS)).astype(int)] = True
    line(price, np.arange(len(mids)), mids, color=GREY, linewidth=0.9, label="mid price")
    for side, marker, colour, label in ((1, "^", COLOURS[2], "buy"), (-1, "v", RED, "sell")):
        marked = shown & (side * quantities > 0)
        price.plot(
            steps[marked],
            values[marked] / quantities[marked],
            marker,
            color=colour,
            markersize=3,
            label=label,
        )
    price.yaxis.set_major_formatter("{x:.7g}")
    units = np.concatenate([ledger.positions / ledger.terms.lot_size for ledger in ledgers])
    line(position, np.arange(len(units)), units, linewidth=0.6, drawstyle="steps-post", label="position, lots")
    position.set_xlabel("decisions")
    for first in firsts[1:-1]:
        price.axvline(first, color=GREY, linestyle=":", linewidth=0.8)


def _draw_equity(axes: Axes, traders: Mapping[str, Sequence[Ledger]]) -> None:
    for name, ledgers in traders.items():
        equity = np.cumsum(np.concatenate([ledger.profits for ledger in ledgers]))
        line(
            axes,
            np.arange(len(equity)),
            equity,
            label=name,
            linewidth=2.2 if name == "agent" else 1,
            zorder=2 + (name == "agent"),
        )
    axes.set_xlabel("decisions")


def _draw_parts(axes: Axes, result: Mapping[str, Any]) -> None:
    changes = np.array([result["price_move"], -result["spread_cost"], -result["depth_cost"], -result["fees"]])
    colours = [COLOURS[2] if change > 0 else RED for change in changes]
    axes.bar(
        range(5),
        [*changes, result["profit"]],
        bottom=[*(changes.cumsum() - changes), 0],
        color=[*colours, COLOURS[0]],
    )
    axes.set_xticks(range(5), ["move", "spread", "depth", "fees", "profit"])
    axes.use_sticky_edges = False


def _sweep(points: Sequence[Mapping[str, float]], key: str, used: float, label: str) -> Markup:
    def draw(axes: Axes) -> None:
        colours = [COLOURS[0] if point[key] == used else "#aab4c2" for point in points]
        axes.bar(range(len(points)), [point["profit"] for point in points], color=colours)
        axes.set_xticks(range(len(points)), [f"{point[key]:g}" for point in points])
        axes.set_xlabel(label)

    return chart(draw, f"Profit against {label}", width=THIRD, height=2.6)
