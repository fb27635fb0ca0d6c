"""The ISV: the float32 array of scalars through which the controllers steer a run.

This table is its only description. The CUDA header, the settings and their checks, the gauges, the
dashboard and the docs' table are all made from it. Slot numbers are part of the checkpoint format.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Isv = NDArray[np.float32]
Role = Literal["knob", "bound", "target", "signal", "state"]

SIZE = 704
ABSENT = -1.0  # a signal that is never negative holds this until its first observation


@dataclass(frozen=True)
class Range:
    """The values that a user may give to a slot."""

    low: float
    high: float
    open_low: bool = False
    open_high: bool = False

    def __contains__(self, value: float) -> bool:
        if not self.low <= value <= self.high:
            return False
        stored = np.float32(value)  # rounding to float32 can land on an open end
        return not ((self.open_low and stored == self.low) or (self.open_high and stored == self.high))

    def __str__(self) -> str:
        return f"{'(' if self.open_low else '['}{self.low:g}, {self.high:g}{')' if self.open_high else ']'}"


@dataclass(frozen=True)
class Slot:
    index: int
    name: str
    role: Role  # "target" covers every constant of a law: set points, rates and floors
    default: float
    help: str
    allowed: Range | None = None  # None: only the learner writes it


@dataclass(frozen=True)
class Knob:
    """A value that a controller sets, and the names of the slots that bound it."""

    name: str
    bounds: tuple[str, str] | None


@dataclass(frozen=True)
class Controller:
    name: str
    knobs: tuple[Knob, ...]
    signal: str
    target: str | None

    @property
    def frozen(self) -> str:
        return f"{self.name}_frozen"


_UNIT = Range(0, 1)
_RATE = Range(0, 1, open_low=True)
_POSITIVE = Range(0, 1e6, open_low=True)
_NOT_NEGATIVE = Range(0, 1e6)
_FACTOR = Range(1, 100)


def _knob(
    indices: tuple[int, int, int, int],
    name: str,
    start: float,
    bounds: tuple[float, float],
    allowed: Range,
    help: str,
) -> tuple[Slot, ...]:
    """The four slots of a knob: its value, its minimum, its maximum, and whether it is frozen."""
    value, low, high, frozen = indices
    return (
        Slot(value, name, "knob", start, help, allowed),
        Slot(low, f"{name}_min", "bound", bounds[0], f"Least value that the controller gives {name}", allowed),
        Slot(
            high,
            f"{name}_max",
            "bound",
            bounds[1],
            f"Greatest value that the controller gives {name}",
            allowed,
        ),
        Slot(frozen, f"{name}_frozen", "state", 0, f"1 while {name} is held at a fixed value"),
    )


# fmt: off
SLOTS: tuple[Slot, ...] = (
    Slot(548, "update_step", "state", 0, "Updates done: a float32 mirror of the exact counter"),
    Slot(0, "band_step", "target", 1.002, "Factor by which a band law moves its knob in one step, and the most that a proportional law does", _FACTOR),
    Slot(1, "band_width", "target", 1.5, "A band law rests while its signal is within this factor of its target", _FACTOR),
    Slot(2, "signal_rate", "target", 0.01, "Weight of the newest update in the moving averages of signals", _RATE),
    Slot(3, "lag_step_limit", "target", 1.2, "Most that a knob of the actors may move over all the chunks in flight, as a factor", _FACTOR),
    Slot(4, "chunks_in_flight", "state", 2, "Rollouts that have been asked for and not yet taken"),

    Slot(10, "learning_rate", "target", 1e-3, "Adam's step size; by default smaller for a network with a layer of over 128 inputs", _UNIT),
    Slot(16, "cooldown", "target", 0.7, "Share of the run, at its end, over which the step size falls to a fiftieth", _UNIT),
    Slot(17, "planned_updates", "state", 0, "Updates that the step budget pays for; 0 if unknown"),
    Slot(7, "update_offset", "state", 0, "Added to update_step to give the updates that the steps so far would pay for now; not 0 once a resume has changed their price"),
    Slot(18, "weight_decay", "target", 0.2, "Share of a weight matrix that an update takes away, over the step size", _UNIT),
    Slot(19, "gap_widening", "target", 0.7, "Share of an action's gap to the best one that is taken off its target", Range(0, 1, open_high=True)),
    Slot(8, "gap_warmup", "target", 2000, "Updates over which gap_widening rises from nothing", Range(1, 1e9)),
    Slot(9, "gap_limit", "target", 0.03, "Widest gap that gap_widening counts, as a share of the support", _UNIT),
    Slot(150, "action_blur", "target", 0.1, "Width, as a share of a Box's range, over which a target is shared with the neighbours of the bin that was taken; it falls to nothing by the end of the run", _UNIT),
    Slot(11, "gradient_clip", "target", 10, "Largest norm of the gradient", _POSITIVE),
    Slot(12, "value_loss", "signal", ABSENT, "Importance-weighted KL from the target distribution to the online one"),
    Slot(13, "ppo_loss", "signal", 0, "Clipped PPO objective on the latest fresh rows, negated"),
    Slot(14, "mean_q", "signal", 0, "Mean value of the actions in the latest batch, in scaled reward"),
    Slot(15, "advantage_square", "signal", ABSENT, "Mean squared advantage on fresh rows; its root normalises PPO's advantages"),

    *_knob((400, 20, 21, 22), "gamma", 0.99, (0.97, 0.9995), Range(0, 1, open_high=True), "Discount factor"),
    Slot(23, "gamma_rate", "target", 0.001, "Most that the horizon 1/(1-gamma) moves in one update, as a share of itself", _RATE),
    Slot(24, "episode_length", "signal", ABSENT, "Mean length of the episodes that actors finish"),
    Slot(25, "episode_length_rate", "target", 0.05, "Weight of the newest episode in episode_length, return_variety and foresight", _RATE),
    Slot(26, "episodes_seen", "state", 0, "Episodes that actors have finished: a float32 count"),
    Slot(151, "horizon_usual", "target", 100, "Longest horizon, until foresight shows that it is too short; 1/(1-gamma_max) if that is given", Range(1, 1e9)),
    Slot(152, "horizon_far", "target", 4, "The horizon once foresight has shown that it is too short, in episodes", _POSITIVE),
    Slot(153, "is_far_sighted", "state", 0, "1 once foresight has fallen below foresight_least"),
    Slot(154, "foresight", "signal", 0, "Correlation of recent episodes' returns with their early returns or their steady ones, whichever is higher"),
    Slot(155, "foresight_least", "target", -0.6, "The foresight below which the horizon is too short; -1 is never", Range(-1, 1)),
    Slot(156, "early_return_mean", "state", 0, "Mean of recent episodes' early returns: those discounted at half the horizon"),
    Slot(157, "early_return_square", "state", 0, "Their mean square"),
    Slot(158, "early_return_product", "state", 0, "Their mean product with the episodes' returns"),
    Slot(180, "steady_return_mean", "state", 0, "Mean of recent episodes' steady returns: the early ones, with a steady income counted in full"),
    Slot(181, "steady_return_square", "state", 0, "Their mean square"),
    Slot(182, "steady_return_product", "state", 0, "Their mean product with the episodes' returns"),

    *_knob((160, 161, 162, 163), "n_step", 3, (1, 16), Range(1, 32), "Steps summed into a return, to the nearest whole one"),
    Slot(164, "n_step_share", "target", 0.03, "The share of the horizon that a return spans", _RATE),
    Slot(165, "rewards_per_episode", "signal", ABSENT, "Mean count of the steps in an episode whose reward is not 0"),
    Slot(166, "n_step_sparse", "target", 0, "n_step is at least this over rewards_per_episode, or over 1 if that is less, unless returns are negative; 8 in a new run with an image", Range(0, 32)),

    *_knob((170, 171, 172, 173), "novelty", 0, (0, 0.3), _NOT_NEGATIVE, "Bonus, in scaled reward, for reaching an observation that the pool holds once; it is gone at 512 times"),
    Slot(174, "novelty_target", "target", 0.5, "Most that the bonus may add up to over a horizon, on average", _NOT_NEGATIVE),
    Slot(178, "novelty_target_paid", "target", 0.05, "What novelty_target is lowered to once a running return has been positive", _NOT_NEGATIVE),
    Slot(175, "mean_novelty", "signal", ABSENT, "Mean share of the bonus that the pool's rows earn; near 1 if no observation repeats"),
    Slot(176, "mean_novelty_most", "target", 0.5, "The mean_novelty from which observations repeat too seldom for a bonus", _RATE),
    Slot(177, "search_until", "target", 0.7, "Share of the run by which novelty and random_share_unpaid have faded, and settling is whole; that starts at half of it", _RATE),
    Slot(179, "search_left", "state", 1, "1 for the first half of the search, and then falling to 0 at its end"),
    Slot(167, "settling", "target", 0, "Share of steps that do not explore at all once the search has ended; 0.8 in a new run with a Discrete action, unless on a market", _UNIT),

    *_knob((30, 31, 32, 33), "tau", 0.05, (0.02, 0.08), _RATE, "Share of the way that the target network moves to the online one in an update"),
    Slot(34, "tau_target", "target", 0.25, "The target_lag that puts tau midway between its bounds, on a log scale", _POSITIVE),
    Slot(35, "target_lag", "signal", ABSENT, "target_gap over td_error"),
    Slot(36, "target_gap", "signal", ABSENT, "Mean absolute difference between the online and target values of the next state"),
    Slot(37, "td_error", "signal", ABSENT, "Mean absolute TD error of prioritized rows"),

    *_knob((40, 41, 42, 43), "ppo_clip", 0.2, (0.1, 0.4), _RATE, "Half-width of PPO's clip on the probability ratio"),
    Slot(44, "ppo_clip_target", "target", 0.05, "The policy_kl that puts ppo_clip midway between its bounds, on a log scale", _POSITIVE),
    Slot(45, "policy_kl", "signal", ABSENT, "KL from the behaviour policy to the policy head on fresh rows"),

    *_knob((50, 51, 52, 53), "entropy", 0.01, (1e-4, 0.3), _NOT_NEGATIVE, "Weight of the entropy bonus"),
    Slot(54, "entropy_target", "target", 0.5, "The policy_entropy that puts entropy midway between its bounds, on a log scale", _RATE),
    Slot(55, "policy_entropy", "signal", ABSENT, "Entropy of the policy head on fresh rows, over the log of the number of legal actions"),

    *_knob((60, 61, 62, 63), "rollout_steps", 16, (16, 128), Range(1, 65536), "Steps that each environment takes in one rollout; actors round it to whole pages"),
    Slot(64, "rollout_steps_target", "target", 0.8, "The outside_clip that puts rollout_steps midway between its bounds, on a log scale", _RATE),
    Slot(65, "outside_clip", "signal", ABSENT, "Share of fresh rows whose probability ratio is outside the clip"),

    *_knob((405, 647, 648, 70), "per_alpha", 0, (0.3, 1), _UNIT, "Exponent of prioritized replay; 0 until its law first runs"),
    Slot(422, "td_kurtosis", "signal", 0, "Kurtosis of the signed TD errors of prioritized rows"),
    Slot(471, "per_alpha_gaussian", "target", 3, "Kurtosis at which per_alpha starts to lift", _NOT_NEGATIVE),
    Slot(459, "per_alpha_lift", "target", 20, "Kurtosis above per_alpha_gaussian that lifts per_alpha by 0.2", _POSITIVE),
    Slot(472, "per_alpha_noise_floor", "target", 1, "Kurtosis below which per_alpha always holds", _NOT_NEGATIVE),
    Slot(659, "per_alpha_blend_floor", "target", 0.4, "Least share of the way that per_alpha moves to its goal in an update", _UNIT),
    Slot(71, "per_alpha_step", "target", 0, "Share of the way that per_alpha moves to its goal, if above the floor", _UNIT),
    Slot(607, "per_alpha_descents", "state", 0, "Updates in a row that wanted a lower per_alpha, up to 3"),
    Slot(604, "kurtosis_readings", "state", 0, "Kurtosis readings so far: a float32 mirror of the exact counter"),
    Slot(605, "kurtosis_mean", "state", 0, "Mean of all kurtosis readings"),
    Slot(606, "kurtosis_deviations", "state", 0, "Sum of squared deviations of all kurtosis readings"),
    Slot(700, "td_mean", "state", 0, "Running mean of the signed TD errors"),
    Slot(701, "td_m2", "state", 0, "Running second central moment of the TD errors"),
    Slot(702, "td_m4", "state", 0, "Running fourth central moment of the TD errors"),
    Slot(72, "per_beta", "target", 0.5, "Exponent of the importance weights", _UNIT),
    Slot(73, "priority_floor", "target", 0.001, "Added to a row's error before it is raised to per_alpha", Range(1e-9, 1e6)),
    Slot(74, "new_row_error", "state", 1, "Error given to new rows: a moving average of each batch's largest"),

    *_knob((80, 81, 82, 83), "reward_scale", 1, (1e-9, 1e9), Range(1e-18, 1e18), "Factor from raw rewards to the units of the support"),
    Slot(84, "reward_scale_headroom", "target", 3, "The scale aims to put return_peak at the inverse of this", _POSITIVE),
    Slot(85, "reward_scale_rate", "target", 0.02, "Most that reward_scale moves in one update, as a share of itself", _RATE),
    Slot(86, "reward_scale_goal", "state", 0, "Value that reward_scale is moving to; 0 until the first non-zero reward"),
    Slot(87, "return_peak", "signal", 0, "Largest absolute running discounted return, decayed"),
    Slot(88, "return_high", "signal", 0, "Highest running discounted return, decayed"),
    Slot(89, "return_low", "signal", 0, "Lowest running discounted return, decayed"),
    Slot(90, "return_decay", "target", 0.9999, "Factor on return_high and return_low for every 16 steps", _RATE),

    *_knob((100, 101, 102, 103), "ppo_ratio_clamp", 3, (1.4, 10), Range(1, 1000), "Cap on PPO's probability ratio"),
    Slot(104, "ppo_ratio_clamp_sigmas", "target", 3, "The cap aims at this many log_ratio_rms", _POSITIVE),
    Slot(105, "ppo_ratio_clamp_rate", "target", 0.02, "Most that ppo_ratio_clamp moves in one update, as a share of itself", _RATE),
    Slot(106, "log_ratio_rms", "signal", ABSENT, "Root mean square of the log probability ratio on fresh rows"),

    *_knob((512, 527, 528, 110), "gate_threshold", 0.5, (0.05, 0.95), _RATE, "Probability that the policy head must give a side before exposure is added on it"),
    Slot(516, "gate_long", "knob", 0.5, "Probability of a rise beyond costs that is needed to add long exposure", _RATE),
    Slot(517, "gate_short", "knob", 0.5, "Probability of a fall beyond costs that is needed to add short exposure", _RATE),
    Slot(529, "gate_return_min", "bound", 0.05, "Least value that the controller gives gate_long and gate_short", _RATE),
    Slot(530, "gate_return_max", "bound", 0.95, "Greatest value that the controller gives gate_long and gate_short", _RATE),
    Slot(524, "gate_warmup", "target", 1000, "Updates for which the gates stay open", Range(0, 2**24)),
    Slot(526, "gate_target", "target", 0.02, "Wanted closed trades per step", Range(0, 0.2, open_low=True, open_high=True)),
    Slot(531, "gate_adjust", "target", 0.999, "Factor that relaxes the gates, for every 16 steps", _RATE),
    Slot(525, "trade_rate", "signal", 0.02, "Closed trades per step, smoothed; it starts at gate_target"),
    Slot(111, "gated_share", "signal", ABSENT, "Share of actions that the gates masked, in the latest chunk"),
    Slot(112, "forecast_weight", "target", 1, "Weight of the forward-return head's loss", _NOT_NEGATIVE),
    Slot(113, "forecast_loss", "signal", ABSENT, "Cross-entropy of the forward-return head"),

    *_knob((120, 121, 122, 123), "q_distill_lambda", 1, (0.1, 10), _NOT_NEGATIVE, "Weight of the loss that distils Q into the policy head"),
    Slot(124, "q_distill_lambda_target", "target", 0.2, "The distill_kl that puts q_distill_lambda midway between its bounds, on a log scale", _POSITIVE),
    Slot(125, "distill_kl", "signal", ABSENT, "KL from the softmax of Q to the policy head"),
    Slot(126, "distill_temperature", "target", 0.15, "Temperature of that softmax, over the batch's mean gap between the best action and the others", _POSITIVE),

    *_knob((130, 131, 132, 133), "kappa", 0.2, (0.0001, 2), _NOT_NEGATIVE, "Temper of Thompson sampling: 0 is greedy, 1 is plain Thompson sampling"),
    Slot(134, "kappa_target", "target", 0.06, "Wanted non_greedy", _RATE),
    Slot(135, "non_greedy", "signal", ABSENT, "Share of Thompson actions that were not the greedy one, in the latest chunk"),

    *_knob((136, 142, 143, 144), "random_share", 0.1, (0.01, 0.4), _UNIT, "Share of Thompson actions that are replaced by a random legal one"),
    Slot(145, "random_share_target", "target", 0.02, "Wanted return_variety", _RATE),
    Slot(149, "random_share_novelty", "target", 2, "random_share is at least this times the lesser of novelty and mean_novelty", _NOT_NEGATIVE),
    Slot(139, "random_share_unpaid", "target", 0.2, "random_share is at least this until a running return has been positive", _UNIT),
    Slot(146, "return_variety", "signal", ABSENT, "Standard deviation of recent episodes' returns, over their root mean square"),
    Slot(147, "episode_return_mean", "state", 0, "Mean of recent episodes' returns"),
    Slot(148, "episode_return_square", "state", ABSENT, "Mean square of recent episodes' returns"),
    Slot(137, "random_hold", "target", 100, "Most steps for which a random action is held", Range(1, 10_000)),
    Slot(138, "random_ladder", "target", 0, "If above 0, environment i of N acts at random for at least this to the power of 1 + 7i/(N-1) of its steps", _UNIT),

    Slot(485, "v_min", "knob", -1, "Value of the lowest atom, in scaled reward", Range(-1e12, 1e12)),
    Slot(484, "v_max", "knob", 1, "Value of the highest atom, in scaled reward", Range(-1e12, 1e12)),
    Slot(140, "support_frozen", "state", 0, "1 while v_min and v_max are held at fixed values"),
    Slot(141, "clipped_mass", "signal", ABSENT, "Probability that the projection pushes beyond the ends of the support"),
)
# fmt: on


def _controller(name: str, signal: str, target: str | None = None, *more: Knob) -> Controller:
    return Controller(name, (Knob(name, (f"{name}_min", f"{name}_max")), *more), signal, target)


CONTROLLERS: tuple[Controller, ...] = (
    _controller("gamma", "episode_length"),
    _controller("tau", "target_lag", "tau_target"),
    _controller("ppo_clip", "policy_kl", "ppo_clip_target"),
    _controller("entropy", "policy_entropy", "entropy_target"),
    _controller("rollout_steps", "outside_clip", "rollout_steps_target"),
    _controller("per_alpha", "td_kurtosis", "per_alpha_gaussian"),
    _controller("reward_scale", "return_peak"),
    _controller("ppo_ratio_clamp", "log_ratio_rms"),
    _controller(
        "gate_threshold",
        "trade_rate",
        "gate_target",
        Knob("gate_long", ("gate_return_min", "gate_return_max")),
        Knob("gate_short", ("gate_return_min", "gate_return_max")),
    ),
    _controller("q_distill_lambda", "distill_kl", "q_distill_lambda_target"),
    _controller("n_step", "rewards_per_episode"),
    _controller("novelty", "mean_novelty"),
    _controller("kappa", "non_greedy", "kappa_target"),
    _controller("random_share", "return_variety", "random_share_target"),
    Controller("support", (Knob("v_min", None), Knob("v_max", None)), "clipped_mass", None),
)

BY_NAME: Mapping[str, Slot] = {slot.name: slot for slot in SLOTS}
at = SimpleNamespace(**{slot.name: slot.index for slot in SLOTS})  # isv[at.gamma]


def defaults() -> Isv:
    isv = np.zeros(SIZE, np.float32)
    for slot in SLOTS:
        isv[slot.index] = slot.default
    return isv


def named(isv: Isv) -> dict[str, float]:
    """Each slot as the shortest decimal that gives its float32."""
    return {slot.name: float(str(isv[slot.index])) for slot in SLOTS}


def from_named(values: Mapping[str, float]) -> Isv:
    """Builds an ISV from values by name. A slot that is missing, as one added since would be, takes its default."""
    isv = defaults()
    for name in values.keys() & BY_NAME.keys():
        isv[BY_NAME[name].index] = values[name]
    return isv


def changed(isv: Isv, changes: Mapping[str, float | Literal["auto"]]) -> Isv:
    """A copy of `isv` with a user's changes.

    A number for a knob freezes its controller, and "auto" frees it. `<knob>_start` moves a knob and
    leaves it free. A free knob is brought inside its bounds. Raises ValueError for a bad combination.
    """
    isv = isv.copy()
    for name, value in changes.items():
        slot = BY_NAME[name.removesuffix("_start")]
        if value != "auto":
            if slot.allowed is None or value not in slot.allowed:
                raise ValueError(f"{name} must be in {slot.allowed}, not {value:g}")
            isv[slot.index] = value
    if "gamma_max" in changes and "horizon_usual" not in changes:
        isv[at.horizon_usual] = 1 / (1 - isv[at.gamma_max])
    for controller in CONTROLLERS:
        frozen = BY_NAME[controller.frozen].index
        if given := [changes[knob.name] for knob in controller.knobs if knob.name in changes]:
            isv[frozen] = any(value != "auto" for value in given)
        for knob in controller.knobs:
            if knob.bounds:
                low, high = knob.bounds
                _apply_bounds(isv, BY_NAME[knob.name], BY_NAME[low], BY_NAME[high], free=not isv[frozen])
    if not isv[at.v_min] < isv[at.v_max]:
        raise ValueError(f"v_min ({isv[at.v_min]:g}) must be below v_max ({isv[at.v_max]:g})")
    if isv[at.update_step] == 0:
        isv[at.trade_rate] = isv[at.gate_target]
    return isv


def _apply_bounds(isv: Isv, knob: Slot, low: Slot, high: Slot, free: bool) -> None:
    least, most = isv[low.index], isv[high.index]
    if least > most:
        raise ValueError(f"{low.name} ({least:g}) must not be above {high.name} ({most:g})")
    awaits_its_law = knob.default == 0 and isv[knob.index] == 0
    if free and not awaits_its_law:
        isv[knob.index] = min(max(isv[knob.index], least), most)


def present(signal: float) -> bool:
    return 0 <= signal < math.inf
