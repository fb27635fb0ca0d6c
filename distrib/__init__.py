"""distrib: fast distributional reinforcement learning that sets its own hyperparameters.

The names exported here, and the command line, are the public interface. Every submodule is private.
Importing this package, or loading a policy, imports neither Ray nor CuPy.
"""

from distrib.api import resume, train
from distrib.errors import DistribError
from distrib.model.policy import Policy, load_policy
from distrib.settings import Settings
from distrib.storage.summary import Summary

__all__ = ["DistribError", "Policy", "Settings", "Summary", "load_policy", "resume", "train"]
