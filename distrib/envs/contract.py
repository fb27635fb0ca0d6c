"""What Gymnasium asks of an environment, and for each way of breaking that, a message with the cause and the cure."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from distrib.errors import DistribError

_RESET = "Write `def reset(self, *, seed=None, options=None)`, and call `super().reset(seed=seed)` in it."
_SHARED = (
    "The environment's factory gave the same environment twice, so its copies would all step one simulator. "
    "Make a new one inside the function, as in `lambda: MyEnv()`."
)


def check_arguments(factory: Callable[..., Any], name: str, given: Mapping[str, Any]) -> None:
    try:
        signature = inspect.signature(factory)
    except (TypeError, ValueError):  # compiled code need not have a signature
        return
    try:
        signature.bind(**given)
    except TypeError as error:
        raise DistribError(
            f"Cannot call {name} to make the environment: {error}. "
            "Give its arguments with --env-arg KEY=VALUE, or env_kwargs= in Python."
        ) from None


def check_single(env: Any) -> gym.Env[Any, Any]:
    if isinstance(env, gym.vector.VectorEnv):
        env.close()
        raise DistribError(
            "The environment's callable returned a vector environment. Give the callable a parameter `num_envs`, "
            "so that distrib can choose the size, or return a single environment."
        )
    if not isinstance(env, gym.Env):
        is_old = any(kind.__module__ == "gym.core" for kind in type(env).__mro__)
        cure = "That is of the old gym package: import gymnasium instead." if is_old else "Return a subclass of it."
        raise DistribError(f"The environment's callable returned a {type(env).__name__}, not a gymnasium.Env. {cure}")
    return env


def check_spaces(env: Any, *names: str) -> None:
    for name in names:
        if not isinstance(space := getattr(env, name, None), gym.Space):
            found = "none" if space is None else f"a {type(space).__module__}.{type(space).__name__}"
            raise DistribError(
                f"The environment's {name} must be a gymnasium.spaces.Space, and it has {found}. Set it in __init__."
            )


def check_distinct(envs: list[gym.Env[Any, Any]]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise DistribError(_SHARED)


def reset_results(results: Any) -> tuple[Any, Any]:
    if not (isinstance(results, tuple | list) and len(results) == 2 and isinstance(results[1], Mapping | None)):
        raise DistribError(
            f"The environment's reset returned {_described(results)}, and not (observation, info). "
            "End it with `return observation, {}`."
        )
    return results[0], results[1] or {}


def step_results(results: Any) -> tuple[Any, Any, Any, Any, Any]:
    if not (isinstance(results, tuple | list) and len(results) == 5):
        raise DistribError(
            f"The environment's step returned {_described(results)}, and not five: "
            "(observation, reward, terminated, truncated, info). In place of `done`, give `terminated` for a true "
            "end, and `truncated` for a time limit."
        )
    observation, reward, terminated, truncated, info = results
    if not isinstance(info, Mapping | None):
        raise DistribError(f"The environment's step returned {_described(info)} as its info. Return a dict, or {{}}.")
    return observation, reward, terminated, truncated, info or {}


def one_number(value: Any, name: str) -> float:
    """Converts a number, or an array or tensor of any shape with one element, to a float."""
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item() + 0)
    except (TypeError, ValueError, RuntimeError):
        cure = "distrib learns from a single reward: sum or weigh the parts." if name == "reward" else "Give a bool."
        raise DistribError(f"The environment's {name} is {_described(value)}, and not one number. {cure}") from None


def explain(error: Exception, layers: list[Any], action: Any) -> None:
    """Raises a message in place of `error`, if that only shows a wrapper tripping over a broken contract."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    by_a_caller = "unpack" in str(error) or "keyword argument" in str(error)
    if not (by_a_caller or Path(gym.__file__).parent in raised_in.parents):
        return
    for layer in reversed(layers):
        for argument in ("seed", "options") if layer is not layers[0] else ("seed",):
            if not _takes(layer.reset, argument):
                raise DistribError(f"The reset of {type(layer).__name__} takes no `{argument}`. {_RESET}") from None
        try:
            reset_results(layer.reset(seed=0))
            _, reward, *_ = step_results(layer.step(action))
            one_number(reward, "reward")
        except DistribError as cause:
            raise cause from None
        except Exception:  # the fault is not one of these, so the first error stands
            return


def _takes(method: Callable[..., Any], argument: str) -> bool:
    with suppress(TypeError):
        inspect.signature(method).bind_partial(**{argument: None})
        return True
    return False


def _described(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"
