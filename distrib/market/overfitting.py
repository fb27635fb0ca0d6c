"""Noticing that a policy has learned its training rows by heart."""

from distrib.market.play import agent, play
from distrib.market.splits import Market
from distrib.market.tape import Tape
from distrib.model.policy import Policy

_MANY_PASSES = 3
_KEPT_SHARE = 0.5  # of the training span's profit for each decision, below which validation has fallen behind


def overfitting_warning(final: Policy, steps: int, market: Market, training: Tape, validation: Tape) -> str | None:
    """Says so if training went over the same rows many times, and its last policy does far worse on validation."""
    passes = steps / len(training)
    if passes < _MANY_PASSES:
        return None
    seen, held_out = (
        1000 * float(play(tape, market.terms, market.timing.episode_steps, agent(final)).profits.mean())
        for tape in (training, validation)
    )
    if seen <= 0 or held_out >= _KEPT_SHARE * seen:
        return None
    return (
        f"Training made {passes:,.0f} passes over the same {len(training):,} decisions, and validation fell behind: "
        f"in 1,000 decisions, the final policy earns {seen:,.4g} on the training span and {held_out:,.4g} on the "
        "validation span. It may have overfitted. Bring more data, or use fewer --steps."
    )
