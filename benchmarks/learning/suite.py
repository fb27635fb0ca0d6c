"""The tasks, and the variants of the agent that are compared on them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym

from benchmarks.learning import far, probes, units
from distrib.envs.lookup import Factory
from distrib.settings import parse_assignments


@dataclass(frozen=True)
class Task:
    env: str | Factory
    steps: int
    floor: float  # the return of random play, which scores 0
    target: float  # which scores 1
    memory: bool = False  # whether it is run with that setting
    by_training: bool = False  # whether the target is for the training return, and not for the final policy's

    def score(self, mean_return: float) -> float:
        return (mean_return - self.floor) / (self.target - self.floor)


def _minatar(game: str) -> gym.Env[Any, Any]:
    """What MinAtar registers as -v0: all six actions, sticky 0.1. It is GPL, so only this benchmark imports it."""
    from minatar.gym import BaseEnv

    return BaseEnv(game)


SMALL = {
    "CartPole": Task("CartPole-v1", 100_000, 22, 495),
    "Acrobot": Task("Acrobot-v1", 200_000, -500, -80),
    "MountainCar": Task("MountainCar-v0", 500_000, -200, -110),
    "LunarLander": Task("LunarLander-v3", 500_000, -180, 230),
}
MINATAR = {  # the targets are Rainbow's training returns, read from the figures of Obando-Ceron and Castro (2021)
    name: Task(partial(_minatar, game), 5_000_000, floor, target, by_training=True)
    for name, game, floor, target in (
        ("Asterix", "asterix", 0.5, 39),
        ("Breakout", "breakout", 0.5, 9),
        ("Freeway", "freeway", 0.1, 57),
        ("Seaquest", "seaquest", 0.1, 7),
        ("SpaceInvaders", "space_invaders", 2.9, 81),
    )
}
FAR = {
    "DeepSea14": Task(partial(far.DeepSea, 14), 100_000, 0, 0.98),
    "DeepSea24": Task(partial(far.DeepSea, 24), 400_000, 0, 0.98),
    "Payment24": Task(partial(far.LatePayment, 24, 1.5), 100_000, 1.25, 2.4),
    "Payment250": Task(partial(far.LatePayment, 250), 300_000, 2, 3.5),
    "Payment500": Task(partial(far.LatePayment, 500), 300_000, 2, 3.5),
    "DoorKey": Task(partial(far.minigrid, "DoorKey-8x8"), 1_000_000, 0, 0.85),
    "LavaCrossing": Task(partial(far.minigrid, "LavaCrossingS9N1"), 1_000_000, 0, 0.85),
    "DynamicObstacles": Task(partial(far.minigrid, "Dynamic-Obstacles-8x8"), 1_000_000, -1, 0.85),
    "CliffWalking": Task(far.cliff_walking, 100_000, -2070, -13),
    "SlipperyLake": Task(far.slippery_lake, 100_000, 0, 0.85),
}
# A quarter of the suite is for reporting only: choose no default on these. The targets of Gymnasium's tasks are its
# thresholds, and the others have those of their kin above.
HELD_OUT = (
    {
        "FrozenLake": Task("FrozenLake-v1", 100_000, 0, 0.7),
        "FrozenLake8x8": Task("FrozenLake8x8-v1", 200_000, 0, 0.85),
        "Taxi": Task("Taxi-v4", 100_000, -190, 8),
        "InvertedPendulum": Task("InvertedPendulum-v5", 100_000, 5, 950),
        "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", 300_000, 47, 9100),
        "Reacher": Task("Reacher-v5", 300_000, -43, -3.75),
        "Swimmer": Task("Swimmer-v5", 1_000_000, 0, 360),
    }
    | {
        name: Task(partial(far.minigrid, name), 500_000, floor, 0.85)
        for name, floor in (
            ("Empty-Random-6x6", 0.29),
            ("DistShift1", 0.01),
            ("LavaGapS7", 0.01),
            ("SimpleCrossingS9N1", 0.01),
            ("Unlock", 0.03),
            ("RedBlueDoors-6x6", 0.02),
        )
    }
    | {
        name: Task(f"popgym:popgym-{name}-v0", 500_000, floor, target, memory=True)
        for name, floor, target in (("VelocityOnlyCartpoleHard", 0.04, 0.95), ("RepeatFirstMedium", -0.5, 0.95))
    }
)
UNITS = {  # the quizzes' targets are 95% of the best return
    "CartPoleInOddUnits": Task(units.cartpole_in_odd_units, 100_000, 22, 475),
    "LateInput": Task(units.LateInput, 100_000, 10, 19),
    "RareInput": Task(units.RareInput, 100_000, 0, 19),
    "DriftingInput": Task(units.DriftingInput, 100_000, 10, 19),
    "BesideLargeNoise": Task(units.BesideLargeNoise, 100_000, 2.5, 19),
    "DimPicture": Task(units.DimPicture, 20_000, 0.5, 0.95),
}
ACTIONS = {
    "Pendulum": Task("Pendulum-v1", 50_000, -1230, -170),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 200_000, -33, 90),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 500_000, -210, 240),
    "BipedalWalker": Task("BipedalWalker-v3", 1_000_000, -100, 280),
    "Aim": Task(probes.Aim, 100_000, -0.34, -0.02),
    "Copy": Task(probes.Copy, 100_000, 1 / 6, 0.97),
}
MUJOCO = {  # the targets are SAC's published returns: CleanRL's on -v4, and RL Zoo's on Ant-v3
    name: Task(f"{name}-v5", 1_000_000, floor, target)
    for name, floor, target in (
        ("HalfCheetah", -280, 9635),
        ("Hopper", 18, 2310),
        ("Walker2d", 1, 3591),
        ("Ant", -60, 4616),
        ("Humanoid", 105, 4996),
    )
}
MEMORY = {
    name: Task(f"popgym:popgym-{name}-v0", 500_000, floor, target, memory=True)
    for name, floor, target in (
        ("PositionOnlyCartPoleHard", 0.04, 0.95),
        ("NoisyPositionOnlyCartPoleMedium", 0.11, 0.55),
        ("RepeatPreviousEasy", -0.5, 0.95),
        ("RepeatFirstEasy", -0.5, 0.95),
        ("CountRecallEasy", -0.93, 0.5),
    )
} | {
    "TMaze": Task(probes.TMaze, 100_000, 0.5, 0.95, memory=True),
    "PendulumWithoutVelocity": Task(probes.pendulum_without_velocity, 200_000, -1230, -220, memory=True),
}
ATARI = {"Pong": Task("ALE/Pong-v5", 4_000_000, -20.5, 18)}
_GROUPS = {
    "small": SMALL,
    "held-out": HELD_OUT,
    "far": FAR,
    "units": UNITS,
    "actions": ACTIONS,
    "mujoco": MUJOCO,
    "memory": MEMORY,
    "minatar": MINATAR,
    "atari": ATARI,
}
TASKS = {name: task for group in _GROUPS.values() for name, task in group.items()}
TASK_GROUPS = {name: list(group) for name, group in _GROUPS.items()}

# Every controller is off but the reward's scale and the support, without which no constants could suit every task.
_FROZEN = {"gamma": 0.99, "per_alpha": 0.6, "rollout_steps": 16, "ppo_clip": 0.2, "ppo_ratio_clamp": 3}
_FROZEN |= {"entropy": 0.01, "q_distill_lambda": 1, "n_step": 3, "novelty": 0}
_LADDER = {"kappa": 0, "random_ladder": 0.4, "random_share": 0, "random_hold": 1, "policy_share": 0}
CONSTANTS = {
    f"off:{name}:{tau}": _FROZEN | exploration | {"tau": tau}
    for name, exploration in (("ladder", _LADDER), ("thompson", {"kappa": 0.1, "random_share": 0.05}))
    for tau in (0.005, 0.05)
}
ABLATIONS = [
    f"{knob}={value}"
    for knob, values in {
        "gamma": (0.97, 0.99, 0.999),
        "tau": (0.005, 0.05),
        "ppo_clip": (0.05, 0.3),
        "entropy": (0.001, 0.1),
        "rollout_steps": (16, 128),
        "per_alpha": (0.3, 0.8),
        "reward_scale": (0.01, 1),
        "ppo_ratio_clamp": (2, 10),
        "q_distill_lambda": (0.1, 3),
        "kappa": (0.03, 1),
        "random_share": (0.02, 0.2),
        "n_step": (1, 3, 8),
        "novelty": (0, 0.001, 0.01),
    }.items()
    for value in values
] + [f"v_min={-end}+v_max={end}" for end in (0.5, 10)]
# Stable-Baselines3's algorithms, and the action spaces that each takes.
PEERS: dict[str, Any] = {"sb3:PPO": gym.Space, "sb3:DQN": gym.spaces.Discrete, "sb3:SAC": gym.spaces.Box}
VARIANT_GROUPS = {
    "peers": list(PEERS),
    "constants": list(CONSTANTS),
    "ablations": ABLATIONS,
    "rewards": ["rewards=0.001", "rewards=1000"],
}


def settings_of(variant: str) -> dict[str, Any]:
    """A variant is words joined by "+": `on`, a name in CONSTANTS, or KEY=VALUE. The key `rewards` multiplies them."""
    settings: dict[str, Any] = {}
    for word in variant.split("+"):
        settings |= {} if word == "on" else CONSTANTS.get(word) or parse_assignments([word])
    return settings
