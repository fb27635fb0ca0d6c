"""An environment that has been found and checked, as a recipe that other processes can follow."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from distrib.envs import arrays, atari_threads
from distrib.envs.arguments import applied, as_text, blamed
from distrib.envs.batch import Batch, Threaded
from distrib.envs.drawing import can_draw, drawing_maker
from distrib.envs.gate import Gate
from distrib.envs.generators import GlobalGenerators
from distrib.envs.lookup import Factory, look_up, registering_modules
from distrib.envs.making import check_callable, check_makes_new_ones, lent, make_batch
from distrib.envs.probe import Timing, probe
from distrib.envs.vectors import Vector, has_device_arrays
from distrib.errors import DistribError
from distrib.model.policy import Policy
from distrib.model.spaces import Spaces

Given = str | Factory | gym.Env[Any, Any] | VectorEnv[Any, Any, Any]  # the ways in which a user gives an environment
# How many of an environment step: one after another, as its own vector, on its own threads, as a vector on a GPU,
# or in a GPU actor of its own.
Stepping = Literal["copies", "vector", "threads", "device", "kernels"]

_SILENT_SECONDS = 15
_MASKS_IGNORED = (
    "This run was trained without the action masks that {} gives in its observation or by a method, "
    "so it goes on without them. A new run would obey them."
)


@dataclass(frozen=True)
class Environment:
    """All that is needed to make the environment on another node, where the user's registrations have not run."""

    name: str
    findable: bool  # whether `find(name, modules)` gives it again
    make: Callable[[int], Batch]
    spaces: Spaces
    time_limit: int | None
    modules: tuple[str, ...] = ()  # that register its id
    timing: Timing = field(default_factory=Timing)
    notices: tuple[str, ...] = ()  # for the user, of what is legal but likely a mistake
    recipe: dict[str, Any] | None = None  # for whoever made it to make it again; stored with the run
    play: Callable[[Policy], tuple[float, int]] | None = None  # its own way to evaluate: a return, and the steps
    gate: Callable[[], Gate] = Gate  # makes one for each actor
    on_gpu: Callable[..., Any] | None = None  # makes a GPU actor of its own, from `GpuActor`'s other arguments
    has_own_vector: bool = False  # whether its id is registered with a vector environment, which `make` gives
    make_threaded: Callable[[int], Threaded] | None = None  # makes a batch that steps on many CPUs at once
    has_device_arrays: bool = False  # whether it is a vector whose observations lie on a GPU
    arguments: Mapping[str, str | None] = field(default_factory=dict)  # the user's, as a run stores them
    make_drawn: Callable[[], Batch] | None = None  # makes a batch that draws pictures, if the environment can
    lent_copies: int | None = None  # in the user's own instance, if that is all there is: `make` then gives just that
    separate_evaluation: "Environment | None" = None
    bounds_seen: tuple[NDArray[Any], NDArray[Any]] | None = field(default=None, compare=False)  # while it was tried out

    @property
    def for_evaluation(self) -> "Environment":
        return self.separate_evaluation or self

    @property
    def stepping(self) -> Stepping:
        if self.on_gpu or self.has_device_arrays:
            return "kernels" if self.on_gpu else "device"
        return "threads" if self.make_threaded else "vector" if self.has_own_vector else "copies"

    @property
    def must_stay_in_process(self) -> bool:
        return bool(self.lent_copies or self.for_evaluation.lent_copies)

    @property
    def is_busy_while_training(self) -> bool:
        """Whether evaluations need the very instance that the actor steps."""
        return bool(self.lent_copies) and self.separate_evaluation is None

    def evaluated_on(self, other: "Environment | None") -> "Environment":
        if other is None:
            return self
        if not other.fits(self.spaces):
            raise DistribError(
                f"The evaluation environment ({other.name}) has other spaces or masks than {self.name}: "
                f"{other.spaces.outline} against {self.spaces.outline}."
            )
        return replace(self, separate_evaluation=other.encoded_as(self.spaces))

    def fits(self, spaces: Spaces) -> bool:
        """Whether a policy with these spaces can play here."""
        return spaces_agree(spaces, self.spaces) and spaces.masked <= self.spaces.masked

    def encoded_as(self, spaces: Spaces) -> "Environment":
        """This environment with the encoding, stack and masks of an earlier run, whatever would be chosen today."""
        own = self.spaces
        if not self.fits(spaces):
            raise DistribError(
                f"The spaces of {self.name} are not those that this run was trained on: "
                f"{own.outline} against {spaces.outline}."
            )
        ignores_masks = own.masked > spaces.masked or own.mask_path != spaces.mask_path
        notices = self.notices + (_MASKS_IGNORED.format(self.name),) * ignores_masks
        separate = self.separate_evaluation and self.separate_evaluation.encoded_as(spaces)
        return replace(self, spaces=spaces, notices=notices, separate_evaluation=separate)


def spaces_agree(one: Spaces, other: Spaces) -> bool:
    """Whether both describe the same observations and actions, however those are encoded or cut into bins."""

    def essence(it: Spaces) -> tuple[Any, ...]:
        parts = {(part.path, part.shape, part.kind, part.counts, part.starts) for part in it.parts}
        return parts, [control.with_bins(2) for control in it.action_space.controls], it.trading

    return essence(one) == essence(other)


def find(env: Given, modules: Sequence[str] = (), arguments: Mapping[str, Any] | None = None) -> Environment:
    """Takes a Gymnasium id, `module:id`, `module:callable`, a callable or an instance, and tries one copy out."""
    name, arguments = name_of(env), arguments or {}
    if not isinstance(arguments, Mapping) or not all(isinstance(key, str) for key in arguments):
        raise DistribError("An environment's arguments are a dict whose keys are names, as in {'size': 5}.")
    if isinstance(env, gym.Env | VectorEnv):
        if arguments:
            raise DistribError("An instance of an environment is made already, so it takes no env_kwargs.")
        return _found_in(env, name)
    arrays.share_the_gpu()
    plain = look_up(name, modules) if isinstance(env, str) else env
    findable = isinstance(env, str) or (
        "<" not in name and not name.startswith("__main__") and hasattr(env, "__qualname__")
    )
    try:
        with GlobalGenerators(0).installed(), _said_if_slow(name):
            source = applied(plain, arguments, name)
            check_callable(source, name)
            started = time.perf_counter()
            with blamed(arguments, name):
                batch = make_batch(source, 1)
            with closing(batch):
                found = probe(batch, time.perf_counter() - started)
                spec = source if isinstance(source, EnvSpec) else getattr(batch.layers[0], "spec", None)
                make_threaded = atari_threads.maker(source, batch) if isinstance(source, EnvSpec) else None
            check_makes_new_ones(source, batch)
    except gym.error.DependencyNotInstalled as error:
        raise DistribError(f"{name} needs another package: {error}") from None
    return Environment(
        name=name,
        findable=findable,
        make=partial(make_batch, source),
        spaces=found.spaces,
        time_limit=spec.max_episode_steps if spec else None,
        modules=registering_modules(source) if isinstance(source, EnvSpec) and ":" not in name else (),
        timing=found.timing,
        notices=found.notices,
        bounds_seen=found.bounds,
        arguments=as_text(arguments),
        make_drawn=drawing_maker(source) if can_draw(batch) else None,
        has_own_vector=isinstance(source, EnvSpec) and isinstance(batch, Vector),
        make_threaded=make_threaded,
        has_device_arrays=has_device_arrays(batch),
    )


def name_of(env: Given) -> str:
    if isinstance(env, str):
        return env.strip()
    if isinstance(env, gym.Env | VectorEnv):
        spec = getattr(env.unwrapped, "spec", None)
        return f"{spec.id if spec else type(env.unwrapped).__name__} (an instance)"
    if callable(env):
        return f"{getattr(env, '__module__', '')}:{getattr(env, '__qualname__', 'env')}"
    raise DistribError(
        f"Give an environment's id, a function that makes one, or a gymnasium.Env, not a {type(env).__name__}."
    )


def _found_in(instance: gym.Env[Any, Any] | VectorEnv[Any, Any, Any], name: str) -> Environment:
    make = partial(lent, instance)
    batch = make()
    with GlobalGenerators(0).installed(), _said_if_slow(name):
        found = probe(batch, 0)
    return Environment(
        name=name,
        findable=False,
        make=make,
        spaces=found.spaces,
        time_limit=getattr(instance.spec, "max_episode_steps", None),
        timing=found.timing,
        notices=found.notices,
        bounds_seen=found.bounds,
        make_drawn=make if can_draw(batch) else None,
        lent_copies=batch.count,
        has_device_arrays=has_device_arrays(batch),
    )


@contextmanager
def _said_if_slow(name: str) -> Iterator[None]:
    """The user's code runs in the user's own thread, where no deadline can end it. So a long wait is only named."""
    notice = f"Waiting for {name}, which is being made and tried out, for {_SILENT_SECONDS} s now."
    timer = threading.Timer(_SILENT_SECONDS, partial(print, notice, file=sys.stderr))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
