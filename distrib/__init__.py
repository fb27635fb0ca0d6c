"""distrib: fast distributional reinforcement learning that sets its own hyperparameters.

The names exported here, and the command line, are the public interface. Every submodule but `trading` is
private. Importing this package, or loading a policy, imports neither Ray nor CuPy.

A name is imported when it is first used. Every worker of a run imports this package, and needs little of it.
"""

import concurrent.futures.thread  # noqa: F401  # which a thread could not import once the main thread has ended
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distrib import trading
    from distrib.actors.evaluation import Evaluation
    from distrib.api import doctor, evaluate, export, history, report, resume, retune, train
    from distrib.errors import DistribError
    from distrib.model.policy import Policy, load_policy
    from distrib.run.callback import Progress
    from distrib.settings import Settings
    from distrib.storage.summary import Summary
    from distrib.tables import History

__all__ = [
    "DistribError",
    "Evaluation",
    "History",
    "Policy",
    "Progress",
    "Settings",
    "Summary",
    "doctor",
    "evaluate",
    "export",
    "history",
    "load_policy",
    "report",
    "resume",
    "retune",
    "trading",
    "train",
]

_MODULES = {
    "DistribError": "errors",
    "Evaluation": "actors.evaluation",
    "History": "tables",
    "Policy": "model.policy",
    "Progress": "run.callback",
    "Settings": "settings",
    "Summary": "storage.summary",
    "load_policy": "model.policy",
    **dict.fromkeys(("doctor", "evaluate", "export", "history", "report", "resume", "retune", "train"), "api"),
}


def _imported(name: str) -> Any:
    if name == "trading":
        return import_module("distrib.trading")
    if name not in _MODULES:
        raise AttributeError(f"module 'distrib' has no attribute {name!r}")
    return getattr(import_module(f"distrib.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # a type checker would accept any misspelt name from a module that has this
    __getattr__ = _imported
