"""Changing Ray's private names for a while. A name that a later Ray lacks is passed over."""

import importlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import reduce
from typing import Any


def patch(stack: ExitStack, module: str, dotted_name: str, value: Any) -> bool:
    """Sets an attribute in one of Ray's modules until `stack` closes. Gives False if this Ray has no such attribute."""
    return wrap(stack, module, dotted_name, lambda _: value)


def wrap(stack: ExitStack, module: str, dotted_name: str, wrapped: Callable[[Any], Any]) -> bool:
    """Like `patch`, with a value that is made from the present one."""
    *owners, name = dotted_name.split(".")
    try:
        owner = reduce(getattr, owners, importlib.import_module(f"ray.{module}"))
        stack.callback(setattr, owner, name, present := getattr(owner, name))
    except (ImportError, AttributeError):
        return False
    setattr(owner, name, wrapped(present))
    return True


def do_nothing(*arguments: Any, **options: Any) -> None:
    pass
