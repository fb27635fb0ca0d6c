"""What a run stores of an environment, and making that environment again."""

import inspect
import re
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from gymnasium import Env
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from distrib.envs.arguments import value_of
from distrib.envs.environment import Environment, Given, find, name_of
from distrib.envs.lookup import look_up
from distrib.errors import DistribError


@dataclass(frozen=True)
class Origin:
    env: str
    findable: bool = False  # whether the environment can be made again from `env`
    modules: tuple[str, ...] = ()  # that register the environment's id
    env_kwargs: Mapping[str, str | None] = field(default_factory=dict)  # as literals; None if one could not be stored
    can_render: bool = True  # format 1 did not say

    @classmethod
    def of(cls, environment: Environment) -> Self:
        it = environment
        return cls(it.name, it.findable, it.modules, it.arguments, it.make_drawn is not None)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        modules = tuple(map(str, stored.get("modules", ())))
        arguments = {str(key): text and str(text) for key, text in stored.get("env_kwargs", {}).items()}
        return cls(str(stored["env"]), bool(stored["findable"]), modules, arguments, stored.get("can_render", True))

    def find(
        self, instead: Given | None = None, changes: Mapping[str, Any] | None = None, keyword: str = "env"
    ) -> Environment:
        """Finds the environment again, or the one that is given `instead`, as the argument `keyword`.

        The stored arguments, with `changes`, go to whatever has the stored name.
        """
        changes = changes or {}
        if instead is not None and not self._takes_stored_arguments(instead):
            return find(instead, arguments=changes)
        if instead is None and not self._may_be_made():
            raise DistribError(
                f"This run's environment ({self.env}) cannot be made from its name. "
                f"Give it with --{keyword.replace('_', '-')}, or {keyword}= in Python."
            )
        stored = {key: value_of(text) for key, text in self.env_kwargs.items() if text is not None}
        if missing := sorted(self.env_kwargs.keys() - stored.keys() - changes.keys()):
            raise DistribError(
                f"The argument '{missing[0]}' of {self.env} is no plain value, so the run could not store it. "
                f"Give it again, in {keyword}_kwargs."
            )
        return find(self.env if instead is None else instead, self.modules, {**stored, **changes})

    def _takes_stored_arguments(self, env: Given) -> bool:
        if name_of(env) != self.env or isinstance(env, Env | VectorEnv):
            return False
        if isinstance(env, str) or "<lambda>" not in self.env:
            return True
        return self.env_kwargs.keys() <= inspect.signature(env).parameters.keys()  # all lambdas have one name

    def _may_be_made(self) -> bool:
        """A run folder may come from anyone, so it must not be able to call just any function with any arguments.

        Its name may import a module of the user's, but none of Python's own. Its arguments go only to a registered
        id, to an environment's class, or to a function of the user's own, which is one that is not installed.
        """
        module = re.split(r"[./]", self.env.strip().rpartition(":")[0].removeprefix("./"))[0]
        if not self.findable or module in sys.stdlib_module_names:
            return False
        if not self.env_kwargs or isinstance(source := look_up(self.env, self.modules), EnvSpec):
            return True
        if inspect.isclass(source):
            return issubclass(source, Env | VectorEnv)
        file = getattr(inspect.getmodule(source), "__file__", None)
        if not inspect.isfunction(source) or file is None:
            return False
        path = Path(file).resolve()
        is_installed = bool({"site-packages", "dist-packages"} & set(path.parts))
        is_ours = path.is_relative_to(Path(__file__).resolve().parents[1])
        return not (is_installed or is_ours or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()))
