"""The market as a Gymnasium vector environment, and as a recipe for a run."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from distrib.envs.describe import describe
from distrib.envs.environment import Environment
from distrib.envs.vectors import Vector
from distrib.market.accounts import ACCOUNT_FEATURES
from distrib.market.device.rollouts import DeviceRollouts
from distrib.market.gate import TradingGate
from distrib.market.play import agent, play
from distrib.market.settings import Terms
from distrib.market.simulator import Simulator
from distrib.market.tape import Tape
from distrib.model.policy import Policy

Observations = NDArray[np.float32]

_FAINT = 100  # times its usual size, that a faint input is divided by


class MarketEnv(VectorEnv[Observations, NDArray[np.integer[Any]], NDArray[Any]]):
    """Trading episodes that each start flat at a random decision. An action is the target position, in units."""

    def __init__(self, tape: Tape, terms: Terms, episode_steps: int, num_envs: int) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs = num_envs
        self.single_observation_space = gym.spaces.Box(
            -np.inf, np.inf, (len(ACCOUNT_FEATURES) + tape.features.shape[1],)
        )
        self.single_action_space = gym.spaces.Discrete(2 * terms.max_units + 1, start=-terms.max_units)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.simulator = Simulator(tape, terms, episode_steps, num_envs)
        self._ended = np.ones(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        super().reset(seed=seed)
        self._ended[:] = True
        *_, info = self.step(np.zeros(self.num_envs, np.intp))
        # The first episodes start part of the way through, or all would end together for ever.
        self.simulator.steps_left[:] = self.np_random.integers(1, self.simulator.steps_left, endpoint=True)
        return self.simulator.observe(), info

    def step(
        self, actions: NDArray[np.integer[Any]]
    ) -> tuple[Observations, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        simulator = self.simulator
        restarting = self._ended
        rewards, self._ended, closed = simulator.step(np.asarray(actions, np.float64), ~restarting)
        if restarting.any():
            simulator.begin(restarting, self.np_random.integers(len(simulator.tape), size=np.count_nonzero(restarting)))
        info = {"closed_trades": closed, "forecast_label": simulator.tape.labels[simulator.decision]}
        return simulator.observe(), rewards, self._ended.copy(), np.zeros(self.num_envs, bool), info


def market_environment(name: str, training: Tape, validation: Tape, terms: Terms, episode_steps: int) -> Environment:
    make = partial(_make, training, terms, episode_steps)
    batch = make(1)
    spaces = describe(batch.observation_space, batch.action_space)
    spaces = replace(spaces, trading=True, own_scales=_scales(training, terms))
    validate = partial(_validate, validation, terms, episode_steps)
    on_gpu = partial(DeviceRollouts, training, terms, episode_steps)
    return Environment(name, False, make, spaces, episode_steps, play=validate, gate=TradingGate, on_gpu=on_gpu)


def _make(tape: Tape, terms: Terms, episode_steps: int, count: int) -> Vector:
    return Vector(MarketEnv(tape, terms, episode_steps, count))


def _validate(tape: Tape, terms: Terms, episode_steps: int, policy: Policy) -> tuple[float, int]:
    return float(play(tape, terms, episode_steps, agent(policy)).profits.sum()), len(tape)


def _scales(tape: Tape, terms: Terms) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The inputs' centres and spreads, fitted on the training span alone.

    An account's features are scaled by how far the price tends to move. Profit is linear in the price, so its past
    says little about the best next action, and mostly tells the network which rows it has seen before. All but the
    position and the time left therefore reach the network faintly.
    """
    move = float(np.sqrt(np.mean((tape.next_mids - tape.mids) ** 2) * 64 + np.mean(tape.features[:, 0]) ** 2))
    trade = move * terms.max_units
    past = {
        "entry_distance": move,
        "episode_profit": 16 * trade,
        "episode_fees": 16 * trade,
        "trade_age": 4,
        "steps_since_fill": 4,
    }
    account = {name: _FAINT * past.get(name, trade) for name in ACCOUNT_FEATURES} | {"position": 1, "time_left": 1}
    centres, spreads = tape.feature_scales()
    return (0.0,) * len(account) + tuple(centres.tolist()), (*map(float, account.values()), *spreads.tolist())
