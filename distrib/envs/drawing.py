"""Making one copy of an environment that draws itself."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec

from distrib.envs.batch import Batch
from distrib.envs.lookup import Source
from distrib.envs.making import make_batch

PICTURES = "rgb_array"


def can_draw(batch: Batch) -> bool:
    outer = batch.layers[0]
    modes = (getattr(outer, "metadata", None) or {}).get("render_modes") or ()
    return PICTURES in modes or getattr(outer, "render_mode", None) == PICTURES


def drawing_maker(source: Source) -> Callable[[], Batch]:
    """A function that makes a batch of one, whose `render()` gives pictures."""
    if isinstance(source, EnvSpec):
        vector = None if source.entry_point else source.vector_entry_point
        source = replace(source, kwargs={**source.kwargs, "render_mode": PICTURES}, vector_entry_point=vector)
    elif _takes_render_mode(source):
        source = partial(source, render_mode=PICTURES)
    return partial(make_batch, source, 1)


def picture_of(batch: Batch) -> Any:
    """What the first environment draws. One that was made with no render mode is lent this one."""
    inner = batch.layers[-1]
    mode = getattr(inner, "render_mode", None)
    if mode is None:
        inner.render_mode = PICTURES
    try:
        drawn = batch.layers[0].render()
    finally:
        if mode is None:
            inner.render_mode = None
    return drawn[0] if isinstance(drawn, list | tuple) and len(drawn) == batch.count else drawn


def _takes_render_mode(factory: Callable[..., Any]) -> bool:
    with suppress(TypeError, ValueError):  # compiled code need not have a signature
        return "render_mode" in inspect.signature(factory).parameters
    return False
