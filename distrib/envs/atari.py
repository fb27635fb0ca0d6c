"""Atari games, with the customary preprocessing as Gymnasium's wrappers do it."""

import importlib
import re
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from distrib.errors import DistribError

STACK = 4
_MOST_NO_OPS = 30


def register_for(name: str) -> None:
    """Imports ale-py, in case an unregistered id is one of its games.

    The import registers the games, and is too slow to do always.
    """
    if re.search(r"^ALE/|NoFrameskip", name):
        _require(name, "ale_py")
    with suppress(ImportError):
        importlib.import_module("ale_py")


def shows_screen(spec: EnvSpec) -> bool:
    is_atari = isinstance(spec.entry_point, str) and spec.entry_point.startswith("ale_py")
    return is_atari and spec.kwargs.get("obs_type") != "ram" and not spec.additional_wrappers


def preprocessed(spec: EnvSpec) -> gym.Env[Any, Any]:
    """Makes a game with up to 30 no-ops, 4 frames a step, 84 × 84 in grey, and a stack of 4.

    Sticky actions are as the id has them.
    """
    ale_py = _require(spec.id, "ale_py")
    _require(spec.id, "cv2")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    game = gym.make(spec, max_episode_steps=-1, frameskip=1, obs_type="grayscale")
    env: gym.Env[Any, Any] = AtariPreprocessing(game, noop_max=most_no_ops(game))
    env = FrameStackObservation(env, STACK)
    return TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env  # counts steps, not frames


def most_no_ops(game: gym.Env[Any, Any]) -> int:
    return _MOST_NO_OPS if game.get_wrapper_attr("get_action_meanings")()[0] == "NOOP" else 0


def _require(name: str, module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DistribError(f"{name} is an Atari game. Install distrib with its atari extra.") from None
