"""A run in this process, on a small network."""

from contextlib import closing

from benchmarks.in_process import InProcessRun
from distrib.actors.evaluator import Evaluator
from distrib.cluster.base import Resources
from distrib.cluster.in_process import LocalWorker
from distrib.envs.environment import Environment, find
from distrib.run.plan import make_plan
from distrib.run.session import suited
from distrib.settings import Settings

LAPTOP = Resources(cpus=8, gpus=0, memory=8e9, largest_node_memory=8e9, nodes=1)
SMALL = {"hidden": (32, 32), "batch": 32, "replay_ratio": 4, "learning_starts": 256}


def evaluated(env, policy, episodes, seed=0):
    with closing(Evaluator(find(env).encoded_as(policy._spaces), episodes)) as evaluator:
        return evaluator.evaluate(policy, episodes, seed)


class LocalRun(InProcessRun):
    def __init__(self, env, record=None, shards_from=None, link=LocalWorker, **settings):
        environment = env if isinstance(env, Environment) else find(env)
        environment, settings = suited(environment, Settings(**{**SMALL, **settings}), None)
        plan = make_plan(settings, environment.spaces, LAPTOP)
        super().__init__(environment, plan, record, shards_from, link)
