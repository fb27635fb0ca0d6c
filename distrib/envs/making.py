"""Making a batch of environments from a registration or a function."""

import inspect
import warnings
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import SyncVectorEnv, VectorEnv

from distrib.envs import arrays, atari, contract
from distrib.envs.batch import Batch
from distrib.envs.copies import Copies
from distrib.envs.lookup import Factory, Source, creator_of
from distrib.envs.vectors import Vector
from distrib.errors import DistribError


def make_batch(source: Source, count: int) -> Batch:
    arrays.share_the_gpu()
    if not isinstance(source, EnvSpec):
        return _adapted(source(num_envs=count), count) if _makes_vectors(source) else Copies.made_by(source, count)
    if atari.shows_screen(source):
        return Copies.made_by(partial(atari.preprocessed, source), count)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if _has_own_vector(source):
            return _adapted(gym.make_vec(source, count), count)
        return Copies.made_by(partial(gym.make, source, disable_env_checker=True), count)


def lent(instance: gym.Env[Any, Any] | VectorEnv[Any, Any, Any], count: int = 1) -> Batch:
    """The user's own instance as a batch, whatever the `count`. Closing the batch leaves the instance open."""
    if isinstance(instance, VectorEnv) and type(instance) is not SyncVectorEnv:
        return Vector(instance, is_lent=True)
    return Copies(instance.envs if isinstance(instance, SyncVectorEnv) else [instance], is_lent=True)


def check_callable(source: Source, name: str) -> None:
    """Checks that `source` can be called with what distrib gives it, and makes a Gymnasium environment."""
    if not isinstance(source, EnvSpec):
        contract.check_arguments(source, name, {"num_envs": 1} if _makes_vectors(source) else {})
    elif not _has_own_vector(source) and not atari.shows_screen(source):
        creator = creator_of(source)
        contract.check_arguments(creator, f"the entry point of {name}", source.kwargs)
        if inspect.isclass(creator) and not issubclass(creator, gym.Env):
            raise DistribError(f"The entry point of {name} is not a subclass of gymnasium.Env. Make it one.")


def check_makes_new_ones(source: Source, closed: Batch) -> None:
    """Checks that `source` makes a new environment each time.

    The second is made after the first is closed, as there may be a licence for only one.
    """
    if not isinstance(closed, Copies) or (isinstance(source, EnvSpec) and atari.shows_screen(source)):
        return
    if inspect.isclass(creator_of(source)) and len(closed.layers) == 1:
        return
    with ExitStack() as stack:
        second = None
        with suppress(Exception):  # then it is not the same one, and an actor's own process may well make it
            second = stack.enter_context(closing(make_batch(source, 1)))
        if second:
            contract.check_distinct([closed.layers[-1], second.layers[-1]])


def _adapted(envs: Any, count: int) -> Batch:
    if not isinstance(envs, VectorEnv) or envs.num_envs != count:
        made = f"{envs.num_envs} environments" if isinstance(envs, VectorEnv) else f"a {type(envs).__name__}"
        if isinstance(envs, VectorEnv | gym.Env):
            envs.close()
        raise DistribError(
            f"The environment's callable was given num_envs={count}, and returned {made}. "
            "Return a gymnasium.vector.VectorEnv of that size, or take the parameter away."
        )
    with ExitStack() as opened:
        opened.callback(envs.close)
        batch = Copies(envs.envs) if type(envs) is SyncVectorEnv else Vector(envs)
        opened.pop_all()
    return batch


def _makes_vectors(factory: Factory) -> bool:
    try:
        return "num_envs" in inspect.signature(factory).parameters
    except (TypeError, ValueError):  # compiled code need not have a signature
        return False


def _has_own_vector(spec: EnvSpec) -> bool:
    """Whether the id has a vector environment of its own that distrib can use.

    ale-py's does not count: it does its own preprocessing, and cannot show the RAM.
    """
    point = spec.vector_entry_point
    if point is None or spec.additional_wrappers or str(point).startswith("ale_py"):
        return False
    if spec.entry_point and spec.kwargs:  # the vector may lack an argument that a single environment takes
        try:
            inspect.signature(load_env_creator(point) if isinstance(point, str) else point).bind_partial(**spec.kwargs)
        except (TypeError, ValueError):
            return False
    return True
