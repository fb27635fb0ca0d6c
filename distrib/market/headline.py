"""The sentences that stand beside a verdict, in the terminal and in the report, so that it is not read alone."""

from collections.abc import Mapping
from typing import Any

from distrib.market.comparisons import GATES_OFF

_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


def headline(result: Mapping[str, Any]) -> list[str]:
    return [_beside_the_best_baseline(result), _length_and_fee(result), *_luck(result), *_delay(result)]


def _beside_the_best_baseline(result: Mapping[str, Any]) -> str:
    name, baselines = result["best_baseline"], result["baselines"]
    own, best, ungated = result["profit"], baselines[name]["profit"], baselines[GATES_OFF]
    relation = "less than" if own < best else "more than" if own > best else "the same as"
    words = (
        f"The agent earns {own:,.5g}, {relation} the best baseline: '{name}' earns {best:,.5g}, "
        f"with the verdict '{baselines[name]['verdict']}'."
    )
    if ungated["profit"] > max(own, best):
        words += f" With its gates off it earns {ungated['profit']:,.5g}, with the verdict '{ungated['verdict']}'."
    return words


def _length_and_fee(result: Mapping[str, Any]) -> str:
    seconds, fee = result["test_seconds"], result["break_even_fee_bps"]
    unit, size = next((it for it in _UNITS if seconds >= 3 * it[1]), ("seconds", 1))
    words = f"The test covers {seconds / size:,.3g} {unit}."
    if fee is not None:
        beside = ", on top of the fee for each lot" * bool(result["terms"]["fee_per_lot"])
        return f"{words} The agent breaks even at a fee of {fee:.3g} bps{beside}."
    return words + " The agent makes no profit even at a fee of 0 bps." * bool(result["fills"])


def _luck(result: Mapping[str, Any]) -> list[str]:
    luck = result["random_draws"]
    words = (
        "Of {draws} random traders with its turnover, {as_good} did as well. "
        "Nine in ten earned from {low:,.5g} to {high:,.5g}, and the baseline 'random' is the middle one."
    )
    return [words.format(**luck)] if result["fills"] else []


def _delay(result: Mapping[str, Any]) -> list[str]:
    if not (delay := result["delay_ms"]):
        return []
    return [
        f"An order fills on the first book after its latency of {result['latency_ms']:g} ms, so the real delay was "
        f"{delay['median']:,.6g} ms at the median, and up to {delay['high']:,.6g} ms for nine orders in ten."
    ]
