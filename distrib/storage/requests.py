"""Changing a live run. Requests travel through its folder, so only who may write that can make one."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from distrib.errors import DistribError
from distrib.files import read_json, write_json, writing
from distrib.settings import ISV_FIELDS, Settings, amended
from distrib.storage.folder import RunFolder

_TIMEOUTS = 5  # of the run's own, which may be waiting out a lost learner


def retuned(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    result = amended(settings, changes)
    for name in changes:
        if name not in ISV_FIELDS or name.endswith("_start"):
            raise DistribError(f"'{name}' cannot change in a live run. Only knobs, and their bounds and targets, can.")
    return result


def ask(folder: RunFolder, changes: Mapping[str, Any], tick: Callable[[], None]) -> None:
    """Returns once the run has made the changes. `tick` is called while it waits."""
    settings = retuned(folder.description().settings, changes)
    deadline = time.monotonic() + (patience := _TIMEOUTS * settings.timeout)
    not_live = DistribError(f"{folder.path} is not running. Give the change to `distrib resume --set` instead.")
    if not folder.is_live():
        raise not_live
    request = folder.requests / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.request"
    with writing(folder.requests):
        folder.requests.mkdir(exist_ok=True)
    write_json(request, {"changes": dict(changes)})
    reply = request.with_suffix(".reply")
    try:
        while not reply.exists():
            tick()
            if time.monotonic() > deadline:
                raise DistribError(f"The run in {folder.path} has not answered in {patience:g} s. Nothing was changed.")
            if not folder.is_live() and not reply.exists():  # which also paces this loop
                raise not_live
        if error := read_json(reply)["error"]:
            raise DistribError(error)
    finally:
        request.unlink(missing_ok=True)
        reply.unlink(missing_ok=True)


def waiting(folder: RunFolder) -> Iterator[tuple[Path, dict[str, Any]]]:
    for request in sorted(folder.requests.glob("*.request")):
        try:
            yield request, dict(read_json(request)["changes"])
        except (DistribError, KeyError, TypeError, ValueError):  # withdrawn meanwhile, or not ours
            request.unlink(missing_ok=True)


def answer(request: Path, error: str | None) -> None:
    write_json(request.with_suffix(".reply"), {"error": error})
    request.unlink(missing_ok=True)
