"""The settings that a market adds to those of every run."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from distrib.settings import Count, Settings

Signal = Literal["linear", "strength", "product"]  # the kinds that made-up books can hold

_DEFAULTS: dict[str, Any] = {
    "eval_head": "best",
    # A step teaches the worth of one target on one row, so each row is best played several times.
    "steps": 400_000,
    # Returns of several steps would charge an action with the costs of the exploration after it.
    "n_step": 1,
    "novelty": 0,
    # An agent that has learned to stay flat is slow to trade again if gaps are widened, or the atoms are coarse.
    "gap_widening": 0,
    "reward_scale_headroom": 1.25,
    # Rewards are mostly noise. Large batches average it out, and a small network that soon forgets cannot memorise it.
    "hidden": (32,),
    "atoms": 31,
    "batch": 1024,
    "learning_rate": 0.01,
    "weight_decay": 1,
    # Priorities would favour the rare large moves, and so bias the mean, unless their weights undo that in full.
    "per_beta": 1,
}
_ROWS_TRAINED = 1_600_000  # in a run, as far as the replay ratio's bounds allow
_LEAST_RATIO, _MOST_RATIO = 4, 16
_EVALUATIONS = 5  # among many policies, the best on validation is mostly the luckiest
_GATES = ("gate_threshold", "gate_long", "gate_short")
_WIDE_OPEN = 0.05  # where the gates start. Their controller narrows them if the agent trades too much


class MarketSettings(Settings):
    fee_bps: float | None = Field(None, ge=0, le=1000, description="Fee on each fill, in basis points of its value")
    fee_per_lot: float | None = Field(None, ge=0, description="Fee on each lot traded, in money")
    lot_size: float = Field(1, gt=0, description="Quantity in one unit of position, as the book counts sizes")
    multiplier: float = Field(1, gt=0, description="Money for a quantity of 1 when the price moves by 1")
    max_units: Count = Field(5, ge=1, le=20, description="Largest position, long or short, in lots")
    latency_ms: float = Field(10, ge=0, le=86_400_000, description="From a decision to its order reaching the book")
    every: Count | None = Field(
        None,
        ge=1,
        le=10**9,
        description="Rows between decisions; by default 1, or more if that gives over a million",
    )
    interval_ms: float | None = Field(None, gt=0, le=1e11, description="Time between decisions, instead of 'every'")
    gap_seconds: float | None = Field(
        None,
        gt=0,
        le=1e9,
        description="A longer silence ends an episode; by default 300, or 100 median spacings if longer",
    )
    horizon: Count | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Decisions that the agent looks ahead; by default 4 to 64, more where moves are small beside costs",
    )
    mirror: bool | None = Field(
        None, description="Also train on the books' mirror image; by default, unless that would cancel a signal"
    )
    episode_steps: Count = Field(256, ge=2, le=10**9, description="Decisions in an episode, after which it ends flat")
    folds: Count = Field(1, ge=1, le=50, description="Walk-forward folds, each a run of its own")

    def for_training(self, horizon: int) -> Settings:
        """The settings of the training run, with a market's own defaults for what the user has left alone.

        A position can change at every step, so the value need look no further than the forecast does, and
        beyond that it would only sum noise.
        """
        defaults = _DEFAULTS | {f"{gate}_start": _WIDE_OPEN for gate in _GATES if getattr(self, gate) in (None, "auto")}
        steps = self.steps if "steps" in self.model_fields_set else defaults["steps"]
        defaults["replay_ratio"] = round(min(max(_ROWS_TRAINED / steps, _LEAST_RATIO), _MOST_RATIO), 1)
        defaults["eval_every"] = steps // _EVALUATIONS
        if not {"gamma_min", "gamma_max"} & self.model_fields_set:
            longest = 1 - 1 / max(horizon, 4)
            defaults |= {"gamma_min": min(0.9, longest), "gamma_max": longest}
        values = self.model_dump(include=set(Settings.model_fields))
        return Settings(
            **values | {name: value for name, value in defaults.items() if name not in self.model_fields_set}
        )


@dataclass(frozen=True)
class Timing:
    every: int
    interval: int  # nanoseconds, like the two below; 0 to go by `every`
    latency: int
    gap: int
    horizon: int
    episode_steps: int


@dataclass(frozen=True)
class Terms:
    lot_size: float = 1
    multiplier: float = 1
    max_units: int = 5
    fee_bps: float = 0
    fee_per_lot: float = 0
    fees_given: bool = True

    def fees(self, quantity: Any, value: Any) -> Any:
        """The fees, in money, for fills of this quantity and this sum of price × quantity."""
        return self.fee_per_lot / self.lot_size * abs(quantity) + self.fee_bps * 1e-4 * self.multiplier * abs(value)
