"""From a name to the registration or the function that makes an environment."""

import copy
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from distrib.envs import atari
from distrib.errors import DistribError, suggestion

Factory = Callable[..., Any]
Source = EnvSpec | Factory

_NEED_NO_IMPORT = {"gymnasium", "ale_py", "distrib", "__main__", *sys.stdlib_module_names}


def look_up(name: str, modules: Sequence[str] = ()) -> Source:
    """Resolves a Gymnasium id, `module:id` or `module:callable`.

    `modules` are imported in turn until an id is registered.
    """
    module_name, _, rest = name.rpartition(":")
    known = []
    if module_name:
        found = _imported(module_name.removesuffix(".py").removeprefix("./").replace("/", "."), name)
        known = [key for key, value in vars(found).items() if callable(value)]
        for attribute in rest.split("."):
            found = getattr(found, attribute, None)
        if callable(found):
            return found
    for module in modules:
        if not _versions(rest) and module.partition(".")[0] not in _NEED_NO_IMPORT:
            _imported(module, name)
    if not _versions(rest):
        atari.register_for(rest)
    if not (versions := _versions(rest)):
        hint = suggestion(rest, [*known, *gym.registry], cutoff=0.75)
        raise DistribError(
            f"Unknown environment '{name}'.{hint} Give a Gymnasium id, module:callable, "
            "or module:id for an id that a module registers."
        )
    spec = copy.copy(max(versions, key=lambda spec: spec.version or 0))
    # As objects, classes from the user's script travel by value. As names, they would not be found.
    for entry in ("entry_point", "vector_entry_point"):
        if isinstance(point := getattr(spec, entry), str) and point.startswith("__main__:"):
            setattr(spec, entry, load_env_creator(point))
    return spec


def creator_of(source: Source) -> Any:
    """The class or the function that makes the environment. An id that has only a vector environment gives that's."""
    if not isinstance(source, EnvSpec):
        return source
    point = source.entry_point or source.vector_entry_point
    return load_env_creator(point) if isinstance(point, str) else point


def registering_modules(spec: EnvSpec) -> tuple[str, ...]:
    """The modules whose import may register this id in another process, the likeliest first.

    Gymnasium does not record who called `register`. Mostly it is the package of the entry point. Otherwise it is a
    loaded module that uses Gymnasium, and whose source has the id.
    """
    point = spec.entry_point or spec.vector_entry_point
    home = point.partition(":")[0] if isinstance(point, str) else getattr(point, "__module__", None)
    modules = [home] if home else []
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] not in _NEED_NO_IMPORT and _uses_gymnasium(module):
            with suppress(OSError, TypeError):
                if spec.name in (source := inspect.getsource(module)) and "register" in source:
                    modules.append(name)
    return tuple(name for name in dict.fromkeys(modules) if name.partition(".")[0] not in _NEED_NO_IMPORT)


def _uses_gymnasium(module: Any) -> bool:
    return any(value is gym or value is gym.register for value in list(getattr(module, "__dict__", {}).values()))


def _versions(name: str) -> list[EnvSpec]:
    return [spec for spec in gym.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]


def _imported(module: str, env: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise DistribError(f"Cannot import '{module}' for the environment '{env}': {error}.") from None
