"""An environment that has been found and checked, as a recipe that other processes can follow."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from distrib.envs.batch import Batch
from distrib.envs.gate import Gate
from distrib.envs.generators import GlobalGenerators
from distrib.envs.lookup import Factory, look_up, registering_modules
from distrib.envs.making import check_callable, check_makes_new_ones, make_batch
from distrib.envs.probe import Timing, probe
from distrib.errors import DistribError
from distrib.model.policy import Policy
from distrib.model.spaces import Spaces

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
    on_gpu: Callable[..., Any] | None = None  # makes an actor that runs on a GPU, from `Actor`'s other arguments

    def encoded_as(self, spaces: Spaces) -> "Environment":
        """This environment with the encoding, stack and masks of an earlier run, whatever would be chosen today."""

        def outline(it: Spaces) -> tuple[Any, ...]:
            parts = {(part.path, part.shape, part.kind, part.counts, part.starts) for part in it.parts}
            return parts, it.actions, it.first_action

        own = self.spaces
        if outline(spaces) != outline(own) or spaces.masked > own.masked:
            raise DistribError(f"The spaces of {self.name} are not those that this run was trained on.")
        ignores_masks = own.masked > spaces.masked or own.mask_path != spaces.mask_path
        return replace(self, spaces=spaces, notices=self.notices + (_MASKS_IGNORED.format(self.name),) * ignores_masks)


def find(env: str | Factory, modules: Sequence[str] = ()) -> Environment:
    """Takes a Gymnasium id, `module:id`, `module:callable` or a callable, and makes, plays and closes one copy."""
    if isinstance(env, str):
        name, source = env.strip(), look_up(env.strip(), modules)
    elif callable(env):
        name, source = f"{getattr(env, '__module__', '')}:{getattr(env, '__qualname__', 'env')}", env
    else:
        raise DistribError(f"Give an environment's id, or a function that makes one, not a {type(env).__name__}.")
    findable = isinstance(env, str) or (
        "<" not in name and not name.startswith("__main__") and hasattr(env, "__qualname__")
    )
    try:
        with GlobalGenerators(0).installed(), _said_if_slow(name):
            check_callable(source, name)
            started = time.perf_counter()
            with closing(make_batch(source, 1)) as batch:
                found = probe(batch, time.perf_counter() - started)
                spec = source if isinstance(source, EnvSpec) else getattr(batch.layers[0], "spec", None)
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
