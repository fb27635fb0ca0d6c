"""The Python front door. Ray is imported only when a run that uses it starts."""

import os
from collections.abc import Callable
from typing import Any

from distrib.settings import Settings, resolve
from distrib.storage.summary import Summary


def train(env: str | Callable[..., Any], settings: Settings | None = None, **changes: Any) -> Summary:
    """Trains on a Gymnasium id, on `module:callable`, or on a function that makes an environment.

    Keywords are settings, and win over `settings`.
    """
    from distrib.envs.environment import find
    from distrib.run import session

    resolved: Settings = resolve({**(settings.model_dump() if settings else {}), **changes})
    return session.start(find(env), resolved)


def resume(run: str | os.PathLike[str], *, env: str | Callable[..., Any] | None = None, **changes: Any) -> Summary:
    """Continues a run from its newest sound checkpoint. Keywords change its settings; `steps` is the total."""
    from distrib.run import session
    from distrib.storage.folder import RunFolder

    folder = RunFolder(run)
    description = folder.first_run().description()
    if description.recipe is not None:
        from distrib.market import study

        return study.resume(folder, changes)
    return session.resume(folder, changes, description.environment(env))
