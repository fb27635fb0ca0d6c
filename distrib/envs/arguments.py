"""The user's keyword arguments for an environment: reading them from text, storing them, and applying them."""

import ast
import inspect
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from distrib.envs.lookup import Source, creator_of
from distrib.errors import DistribError, suggestion

_LONGEST_TEXT = 100_000  # characters of a stored argument
_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": np.inf, "-inf": -np.inf}


class _PythonSpelling(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def value_of(text: str) -> Any:
    """Reads a Python or JSON literal, with true and false in any case. Anything else is a string. No code is run."""
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.literal_eval(_PythonSpelling().visit(ast.parse(text.strip(), mode="eval")))
    return text.strip()


def parse_arguments(assignments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE words, as `--env-arg` takes them."""
    arguments: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        key = key.replace("-", "_")
        if not (key.isidentifier() and equals):
            raise DistribError(f"Expected KEY=VALUE for an argument of the environment, not '{assignment}'.")
        if key in arguments:
            raise DistribError(f"The environment's argument '{key}' is given twice.")
        if re.fullmatch(r"[-+]?\d+(,\d+)+(\.\d+)?", text):
            raise DistribError(
                f"The comma in '{assignment}' is ambiguous. Write a number without one, or a tuple in brackets."
            )
        arguments[key] = value_of(text)
    return arguments


def as_text(arguments: Mapping[str, Any]) -> dict[str, str | None]:
    """Each argument as the literal that `value_of` reads back, or None for one that has none, such as an array."""
    return {key: _literal(value.item() if isinstance(value, np.generic) else value) for key, value in arguments.items()}


def _literal(value: Any) -> str | None:
    if type(value) not in (bool, int, float, str, bytes, type(None), list, tuple, dict, set):
        return None
    text = repr(value)
    return text if len(text) <= _LONGEST_TEXT and repr(value_of(text)) == text else None


def applied(source: Source, arguments: Mapping[str, Any], name: str) -> Source:
    """`source` with these arguments. For an id, `max_episode_steps` is its time limit, as in `gymnasium.make`."""
    if not arguments:
        return source
    if not isinstance(source, EnvSpec):
        _check_known(source, arguments, name)
        return partial(source, **arguments)
    own = dict(arguments)
    limit = own.pop("max_episode_steps", None) or source.max_episode_steps
    if limit is not None and not (isinstance(limit, int | np.integer) and (limit > 0 or limit == -1)):
        raise DistribError(f"max_episode_steps must be a whole number above 0, or -1 for no limit, not {limit!r}.")
    _check_known(creator_of(source), own, name)
    return replace(
        source, kwargs={**source.kwargs, **own}, max_episode_steps=None if limit in (None, -1) else int(limit)
    )


@contextmanager
def blamed(arguments: Mapping[str, Any], name: str) -> Iterator[None]:
    """Names the arguments beside an exception from making the environment, since they are its likeliest cause."""
    try:
        yield
    except DistribError:
        raise
    except Exception as error:
        if not arguments:
            raise
        given = ", ".join(f"{key}={text or '…'}" for key, text in as_text(arguments).items())
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise DistribError(f"{name} cannot be made with {given}: {type(error).__name__}: {cause}") from error


def _check_known(creator: Any, arguments: Mapping[str, Any], name: str) -> None:
    try:
        parameters = inspect.signature(creator).parameters
    except (TypeError, ValueError):  # compiled code need not have a signature
        return
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for key, value in arguments.items():
        if key not in parameters:
            known = f"It takes: {', '.join(parameters)}." if parameters else "It takes none."
            raise DistribError(f"{name} has no argument '{key}'.{suggestion(key, parameters)} {known}")
        if isinstance(parameters[key].default, bool) and isinstance(value, str):  # any word would count as true
            raise DistribError(f"The argument '{key}' of {name} is true or false, not '{value}'.")
