"""distrib: fast distributional reinforcement learning that sets its own hyperparameters.

The names exported here, and the command line, are the public interface. Every submodule but `trading` is
private. Importing this package, or loading a policy, imports neither Ray nor CuPy.
"""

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
