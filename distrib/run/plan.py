"""From settings, an environment and a cluster to the sizes of everything in a run."""

import math
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from distrib import isv
from distrib.actors.actor import ActorSpec
from distrib.actors.evaluator import MOST_COPIES
from distrib.cluster.base import Resources
from distrib.envs.probe import Timing
from distrib.errors import DistribError
from distrib.learner.backend import Shapes
from distrib.learner.devices import CPU_POOL_BYTES
from distrib.learner.learner import Pace
from distrib.model.convolution import FOR_GRIDS, FOR_PICTURES, Convolutions
from distrib.model.gates import FORECAST_BINS
from distrib.model.network import Network
from distrib.model.spaces import Spaces
from distrib.replay.pages import PageFormat
from distrib.replay.rotation import OLD_PER_NEW
from distrib.replay.shard import Striping
from distrib.settings import Settings

ROLLOUTS_IN_FLIGHT = 2  # for each actor
MOST_ACTORS_PER_CPU = 8

# By the convolutions that come before the MLP.
_HIDDEN: dict[object, tuple[int, ...]] = {None: (128, 128), FOR_GRIDS: (128,), FOR_PICTURES: (512,)}
_INPUTS_AT_FULL_RATE = 128
_LAG_SHARE = 0.02  # of the step budget
_FEWEST_ENVS = 16
_MOST_ENVS_PER_ACTOR = {False: 256, True: 4096}  # by whether it runs on a GPU
_UPDATES_FOR_A_CHUNK = {False: 32, True: 512}  # by GPU: enough to hide a chunk's transfer; more only adds lag
_LONGEST_ROLLOUT = 8  # pages
_FRESH_STEPS = 64
_MOST_DEFAULT_SHARDS = 4
_DEFAULT_CAPACITY = 1_000_000  # rows
_MOST_POOL_ROWS = 2**30  # kernels index rows with 32 bits
_MOST_WEIGHTS = 2**28
_TREE_BYTES_PER_ROW = 9  # an error, a leaf, and a share of the parents
_SLOW_ACTORS_PER_CPU = 2  # a slow simulator often waits for another program
_TIME_TO_SPARE = 5  # times what a worker should take, before it is given up
_PROCESS_BYTES = 60_000_000  # private memory of an idle Ray worker, measured


class Stream(IntEnum):
    """The independent random streams that a run's seed is split into."""

    WEIGHTS = 0
    BATCHES = 1
    ROTATION = 2
    EVALUATION = 3
    ACTORS = 4


def seeds(seed: int, stream: Stream, *more: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(stream, *more))


def integer_seed(seed: int, stream: Stream, *more: int) -> int:
    return int(seeds(seed, stream, *more).generate_state(1)[0] >> 2)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    actor: ActorSpec
    actors: int
    striping: Striping
    wants_gpu: bool
    cpu_share: float  # that the learner and each actor reserve
    gpu_actors: bool
    gpu_share: float  # likewise, of those that use one
    timing: Timing = field(default_factory=Timing)

    @property
    def evaluation_copies(self) -> int:
        return evaluation_copies(self.settings, self.settings.eval_episodes, self.timing)

    @property
    def rollout_seconds(self) -> float:
        """That the longest rollout should take, by the environment's measured steps."""
        values = self.fitted(isv.defaults())
        steps = max(values[isv.at.rollout_steps], values[isv.at.rollout_steps_max], self.settings.page_steps)
        return float(self.actor.envs * steps * self.timing.mean_step)

    @property
    def timeout(self) -> float:
        """Seconds that a rollout, or a worker's start, may take."""
        start_seconds = max(self.actor.envs, self.evaluation_copies) * self.timing.start
        return max(self.settings.timeout, math.ceil(_TIME_TO_SPARE * (start_seconds + self.rollout_seconds)))

    @property
    def pace(self) -> Pace:
        return Pace(self.settings.replay_ratio, self.settings.learning_starts)

    def shapes(self, default_pool_bytes: float) -> Shapes:
        """Completed where the learner runs, as the default size of its pool depends on the device."""
        settings, page_format = self.settings, self.actor.page_format
        page_bytes = pool_page_bytes(page_format)
        pool_bytes = settings.pool_mb * 1e6 if settings.pool_mb else default_pool_bytes
        pool_pages = min(int(pool_bytes // page_bytes), self.striping.capacity, _MOST_POOL_ROWS // page_format.steps)
        if pool_pages < (fewest := _fewest_pages(self.actor.envs)):
            raise DistribError(
                f"The pool is too small for one rollout. Set pool_mb to {fewest * page_bytes / 1e6 * 1.01:.3g} or more."
            )
        policy_envs = int(self.actors * self.actor.envs * settings.policy_share)
        fresh_pages = policy_envs * math.ceil(_FRESH_STEPS / page_format.steps)
        return Shapes(self.actor.network, page_format, settings.batch, settings.n_step, pool_pages, fresh_pages)

    def fitted(self, values: isv.Isv) -> isv.Isv:
        """An ISV with the slots that depend on the run's sizes, and then the user's settings."""
        values, page = values.copy(), self.settings.page_steps
        in_flight = self.actors * ROLLOUTS_IN_FLIGHT
        within_lag = int(_LAG_SHARE * self.settings.steps / (in_flight * self.actor.envs * page))
        changes = self.settings.isv_changes()
        shortest = changes.get("rollout_steps_min", min(page, changes.get("rollout_steps_max", page)))
        values[isv.at.chunks_in_flight] = in_flight
        values[isv.at.rollout_steps_min] = shortest
        values[isv.at.rollout_steps_max] = max(shortest, page * min(within_lag, _LONGEST_ROLLOUT))
        paying_steps = max(self.settings.steps - self.settings.learning_starts, 0)
        values[isv.at.planned_updates] = paying_steps * self.settings.replay_ratio / self.settings.batch
        if values[isv.at.update_step] == 0:
            # Adam moves every weight by about the same amount, so a unit with more inputs moves further.
            widest = max(shape[0] for shape in self.actor.network.shapes.values() if len(shape) == 2)
            share = min(1, math.sqrt(_INPUTS_AT_FULL_RATE / widest))
            values[isv.at.learning_rate] = np.float32(isv.BY_NAME["learning_rate"].default) * share
            values[isv.at.rollout_steps] = shortest
        else:
            changes = {name: value for name, value in changes.items() if not name.endswith("_start")}
        return isv.changed(values, changes)


def for_slow_steps(settings: Settings, resources: Resources) -> Settings:
    """A process for each environment, so that they step side by side, and updates from early on.

    These become the run's stored settings, so that a resume does not depend on the clock again.
    """
    changes: dict[str, int] = {
        "actors": settings.actors or max(1, min(int(resources.cpus * _SLOW_ACTORS_PER_CPU), _FEWEST_ENVS)),
        "envs_per_actor": settings.envs_per_actor or 1,
    }
    if settings.learning_starts == Settings.model_fields["learning_starts"].default:
        changes["learning_starts"] = min(settings.learning_starts, settings.steps // 10)
    return settings.model_copy(update=changes)


def evaluation_copies(settings: Settings, episodes: int, timing: Timing) -> int:
    """No more than the actors have, if the user has said how many those are: there may be few licences."""
    allowed = settings.envs_per_actor * (settings.actors or 1) if settings.envs_per_actor else MOST_COPIES
    return 1 if timing.is_slow else max(1, min(episodes, allowed, MOST_COPIES))


def make_plan(
    settings: Settings, spaces: Spaces, resources: Resources, can_act_on_gpu: bool = False, timing: Timing | None = None
) -> Plan:
    if settings.device == "cuda" and resources.gpus < 1:
        raise DistribError("The device is 'cuda', but there is no free GPU. Use --device cpu, or run `distrib doctor`.")
    wants_gpu = settings.device != "cpu" and resources.gpus >= 1
    gpu_actors, page = wants_gpu and can_act_on_gpu and settings.gpu_actors, settings.page_steps
    network, page_format = network_for(spaces, settings), PageFormat.of(spaces, page)
    if network.size > _MOST_WEIGHTS:
        raise DistribError(f"The network would have {network.size:,} weights, and the limit is {_MOST_WEIGHTS:,}.")

    # A CPU learner is slower than a few actors, and every further actor adds lag.
    envs_within_lag = int(_LAG_SHARE * settings.steps / (ROLLOUTS_IN_FLIGHT * page * _LONGEST_ROLLOUT / 2))
    useful = 1 if gpu_actors else max(envs_within_lag, _FEWEST_ENVS) // 8 if wants_gpu else 4
    actors = settings.actors or max(1, min(int(resources.cpus) - 1, useful, 32))
    if actors > (most := int(resources.cpus * MOST_ACTORS_PER_CPU) - 1):
        raise DistribError(
            f"{actors:,} actors cannot be scheduled: {resources.cpus:g} CPUs are free, "
            f"which is room for {max(most, 0):,}."
        )
    worthwhile = int(_UPDATES_FOR_A_CHUNK[wants_gpu] * settings.batch / settings.replay_ratio / page)
    most_envs = min(worthwhile, _MOST_ENVS_PER_ACTOR[gpu_actors])
    envs = settings.envs_per_actor or max(math.ceil(_FEWEST_ENVS / actors), min(envs_within_lag // actors, most_envs))

    fewest = _fewest_pages(envs)
    # One-step episodes take two rows a step, and no run takes more.
    rows = min(_DEFAULT_CAPACITY, 2 * settings.steps, _rows_in_memory(page_format, resources))
    rows = settings.capacity or max(rows, fewest * page * _LONGEST_ROLLOUT)
    if rows < fewest * page:
        raise DistribError(
            f"A capacity of {rows:,} rows is too small for one rollout. It must be at least {fewest * page:,}."
        )
    shards = settings.shards or min(resources.nodes, _MOST_DEFAULT_SHARDS)
    striping = Striping(rows // page, shards, stripe=max(1, min(envs, rows // page // shards)))
    actor = ActorSpec(spaces, network, page_format, envs, actors, settings.policy_share)
    cpu_share, gpu_share = _share(resources.cpus, actors + 1), _share(resources.gpus, actors + 1) if gpu_actors else 1
    settings = settings.model_copy(update={"hidden": network.hidden})
    plan = Plan(settings, actor, actors, striping, wants_gpu, cpu_share, gpu_actors, gpu_share, timing or Timing())
    _check_memory(plan, resources)
    return plan


def network_for(spaces: Spaces, settings: Settings) -> Network:
    image = spaces.image
    convolutions = None
    if image:
        brightest = 1 if spaces.parts[0].scaled else image.brightest
        convolutions = Convolutions.suiting(image.planes, image.height, image.width, brightest)
    hidden = _HIDDEN[convolutions.sizes if convolutions else None]
    bins = FORECAST_BINS * spaces.trading
    return Network(spaces.width, settings.hidden or hidden, spaces.actions, settings.atoms, bins, convolutions)


def _share(available: float, processes: int) -> float:
    """Halves pack into whole devices."""
    return min(1, 2 ** math.floor(math.log2(available / processes)))


def _rows_in_memory(page_format: PageFormat, resources: Resources) -> int:
    """That take a quarter to a half of it. A power of two, so that it seldom differs between runs on one machine."""
    rows = resources.memory / 2 / page_format.dtype.itemsize * page_format.steps
    return 2 ** int(math.log2(max(rows, 1)))


def pool_page_bytes(page_format: PageFormat) -> int:
    return page_format.dtype.itemsize + page_format.steps * _TREE_BYTES_PER_ROW


def most_pages_per_env(shapes: Shapes, envs: int) -> int:
    return shapes.pool_pages // _fewest_pages(envs)


def _fewest_pages(envs: int) -> int:
    """The shortest chunk, and the old pages that enter the pool with it."""
    return envs * (1 + OLD_PER_NEW)


def _check_memory(plan: Plan, resources: Resources) -> None:
    page_format, shards, free = plan.actor.page_format, plan.striping.shards, resources.memory
    processes = (plan.actors + shards + 3) * _PROCESS_BYTES
    if processes > free:
        raise DistribError(
            f"{plan.actors:,} actors and {shards} shards need {processes / 1e9:,.1f} GB, "
            f"and {free / 1e9:,.1f} GB are free."
        )
    pool = 0 if plan.wants_gpu else plan.shapes(CPU_POOL_BYTES).pool_pages * pool_page_bytes(page_format)
    store = plan.striping.capacity * page_format.dtype.itemsize
    if store + pool > free - processes:
        rows = plan.striping.capacity * page_format.steps
        raise DistribError(
            f"A replay of {rows:,} rows needs {(store + pool) / 1e9:,.1f} GB of memory, and "
            f"{(free - processes) / 1e9:,.1f} GB are free. Lower the setting 'capacity'."
        )
    if store / shards > resources.largest_node_memory:
        raise DistribError(
            f"A shard of {store / shards / 1e9:,.1f} GB fits on no node. Raise --shards, or lower 'capacity'."
        )
