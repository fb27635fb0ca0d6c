"""From settings, an environment and a cluster to the sizes of everything in a run."""

import math
from dataclasses import dataclass, field

from distrib.actors.actor import ActorSpec
from distrib.actors.evaluator import MOST_COPIES
from distrib.cluster.base import Resources
from distrib.envs.batch import THREADED_GROUPS
from distrib.envs.environment import Environment, Stepping
from distrib.envs.probe import Timing
from distrib.errors import DistribError
from distrib.learner.backend import Shapes
from distrib.learner.cpu.visits import CELLS_PER_ROW
from distrib.learner.devices import CPU_POOL_BYTES
from distrib.learner.learner import Pace
from distrib.model.spaces import Spaces
from distrib.replay.pages import PageFormat
from distrib.replay.rotation import OLD_PER_NEW
from distrib.replay.shard import Striping
from distrib.run.networks import network_for
from distrib.settings import Settings

ROLLOUTS_IN_FLIGHT = 2  # for each actor
MOST_ACTORS_PER_CPU = 8

# By whether the actions have a Box: a gait is learned by many small corrections, each of which needs fresh steps.
_LAG_SHARE = {False: 0.02, True: 0.005}  # of the step budget
_ENVS_FOR_AN_ACTOR = {False: 8, True: 4}  # the fewest that are worth a process
_FEWEST_ENVS = 16
# By how they step. It takes 128 Atari games to keep 16 cores busy, and each takes a tenth of a second to make.
_MOST_ENVS_PER_ACTOR = {"copies": 256, "vector": 4096, "threads": 128, "device": 4096, "kernels": 4096}
_WORK_FOR_A_GPU = 2**23  # multiplications in an actor's step, from which a trip to the GPU is faster than NumPy
_UPDATES_FOR_A_CHUNK = {False: 32, True: 512}  # by GPU: enough to hide a chunk's transfer; more only adds lag
_WEIGHTS_SENT_IN_AN_UPDATE = 8192  # by Ray, in the time of one on a GPU
_LONGEST_ROLLOUT = 8  # pages
_FRESH_STEPS = 64
_MOST_DEFAULT_SHARDS = 4
_DEFAULT_CAPACITY = 1_000_000  # rows
_MOST_DEFAULT_PICTURES = 4_000_000  # rows; Atari's then fit the pool of a GPU with 80 GB
_MOST_POOL_ROWS = 2**30  # kernels index rows with 32 bits
_TREE_BYTES_PER_ROW = 9  # an error, a leaf, and a share of the parents
_VISIT_BYTES_PER_ROW = 4 * (1 + CELLS_PER_ROW)  # a cell's number and the counts, which 'pool_mb' does not cover
_SLOW_ACTORS_PER_CPU = 2  # a slow simulator often waits for another program
_TIME_TO_SPARE = 5  # times what a worker should take, before it is given up
_PROCESS_BYTES = 60_000_000  # private memory of an idle Ray worker, measured


@dataclass(frozen=True)
class Plan:
    settings: Settings
    actor: ActorSpec
    actors: int
    striping: Striping
    wants_gpu: bool
    cpu_share: float  # of a CPU, that the learner and each actor reserve
    gpu_actors: bool  # whether the actors act on the GPU, and so live in the learner's process
    timing: Timing = field(default_factory=Timing)
    in_process: bool = False

    @property
    def evaluation_copies(self) -> int:
        return evaluation_copies(self.settings, self.settings.eval_episodes, self.timing)

    @property
    def rollout_seconds(self) -> float:
        """How long the longest rollout should take, by the environment's measured steps."""
        given = self.settings.isv_changes()
        lengths = [given[name] for name in ("rollout_steps", "rollout_steps_max") if given.get(name, "auto") != "auto"]
        steps = max(*lengths, self.longest_rollout, self.settings.page_steps)
        return float(self.actor.envs * steps * self.timing.mean_step)

    @property
    def chunks_in_flight(self) -> int:
        return self.actors * ROLLOUTS_IN_FLIGHT

    @property
    def updates_for_a_snapshot(self) -> int:
        """The updates that take as long as sending a snapshot does. On a CPU, a single one takes longer."""
        return self.wants_gpu * self.actor.network.size // _WEIGHTS_SENT_IN_AN_UPDATE

    @property
    def longest_rollout(self) -> int:
        """Steps in the longest rollout that keeps the actors' lag within its share of the run. It can be 0."""
        page = self.settings.page_steps
        lag = _LAG_SHARE[any(self.actor.network.ordered)] * self.settings.steps
        within_lag = int(lag / (self.chunks_in_flight * self.actor.envs * page))
        return page * min(within_lag, _LONGEST_ROLLOUT)

    @property
    def timeout(self) -> float:
        """Seconds that a rollout, or a worker's start, may take."""
        start_seconds = max(self.actor.envs, self.evaluation_copies) * self.timing.start
        return max(self.settings.timeout, math.ceil(_TIME_TO_SPARE * (start_seconds + self.rollout_seconds)))

    @property
    def pace(self) -> Pace:
        return Pace(self.settings.replay_ratio, self.settings.learning_starts)

    def shapes(self, default_pool_bytes: float) -> Shapes:
        """The learner's sizes. It asks for them itself, since the default size of its pool depends on its device."""
        settings, page_format = self.settings, self.actor.page_format
        page_bytes = pool_page_bytes(page_format)
        pool_bytes = settings.pool_mb * 1e6 if settings.pool_mb else default_pool_bytes
        pool_pages = min(int(pool_bytes // page_bytes), self.striping.capacity, _MOST_POOL_ROWS // page_format.steps)
        if pool_pages < (fewest := _fewest_pages(self.actor.envs)):
            raise DistribError(
                f"The pool is too small for one rollout. Set pool_mb to {fewest * page_bytes / 1e6 * 1.01:.3g} or more."
            )
        policy_envs = int(self.actors * self.actor.envs * self.actor.policy_share)
        fresh_pages = policy_envs * math.ceil(_FRESH_STEPS / page_format.steps)
        return Shapes(self.actor.network, page_format, settings.batch, pool_pages, fresh_pages)


def for_slow_steps(settings: Settings, resources: Resources, in_process: bool) -> Settings:
    """Settings for a slow environment: a process for each copy, so that they step side by side, and early updates.

    These become the run's stored settings, so that a resume does not depend on the clock again.
    """
    changes = {"envs_per_actor": settings.envs_per_actor or 1}
    if not in_process:
        changes["actors"] = settings.actors or max(1, min(int(resources.cpus * _SLOW_ACTORS_PER_CPU), _FEWEST_ENVS))
    if settings.learning_starts == Settings.model_fields["learning_starts"].default:
        changes["learning_starts"] = min(settings.learning_starts, settings.steps // 10)
    return settings.model_copy(update=changes)


def for_instances(settings: Settings, environment: Environment) -> Settings:
    """The settings that an instance of an environment forces. Any that were given otherwise are refused."""
    if not environment.must_stay_in_process:
        return settings
    forced = {"actors": 0}
    if environment.lent_copies:
        forced["envs_per_actor"] = environment.lent_copies
    for name, value in forced.items():
        if getattr(settings, name) not in (None, value):
            raise DistribError(
                f"An instance of an environment runs as it is, in this process, so '{name}' must be {value}. "
                "Give a function that makes the environment, as in `lambda: MyEnv()`."
            )
    if environment.is_busy_while_training:
        if settings.eval_every or settings.stop_at is not None:
            raise DistribError(
                "An instance of an environment is busy with training until the end, "
                "so 'eval_every' and 'stop_at' need an eval_env."
            )
        forced["eval_every"] = 0
    return settings.model_copy(update=forced)


def evaluation_copies(settings: Settings, episodes: int, timing: Timing) -> int:
    """How many copies an evaluation uses: no more than the actors, if the user set those, as licences may be few."""
    allowed = settings.envs_per_actor * (settings.actors or 1) if settings.envs_per_actor else MOST_COPIES
    return 1 if timing.is_slow else max(1, min(episodes, allowed, MOST_COPIES))


def make_plan(
    settings: Settings,
    spaces: Spaces,
    resources: Resources,
    stepping: Stepping | None = None,
    timing: Timing | None = None,
    in_process: bool = False,
) -> Plan:
    """Sizes a run, or refuses one that cannot fit. `in_process`, it has the sizes and so the weights of one actor.

    With no `stepping`, the actors stay on CPUs.
    """
    if settings.device == "cuda" and resources.gpus < 1:
        raise DistribError("The device is 'cuda', but there is no free GPU. Use --device cpu, or run `distrib doctor`.")
    wants_gpu = settings.device != "cpu" and resources.gpus >= 1
    page = settings.page_steps
    network, page_format = network_for(spaces, settings), PageFormat.of(spaces, page)

    # A CPU learner is slower than a few actors, and every further actor adds lag.
    has_box = any(network.ordered)
    envs_within_lag = int(_LAG_SHARE[has_box] * settings.steps / (ROLLOUTS_IN_FLIGHT * page * _LONGEST_ROLLOUT / 2))
    work = (settings.envs_per_actor or max(envs_within_lag, _FEWEST_ENVS)) * network.work
    gpu_actors = wants_gpu and _acts_on_gpu(settings, stepping, work, in_process)
    useful = 1 if gpu_actors else max(envs_within_lag, _FEWEST_ENVS) // _ENVS_FOR_AN_ACTOR[has_box] if wants_gpu else 4
    actors = 1 if in_process else settings.actors or max(1, min(int(resources.cpus) - 1, useful, 32))
    if actors > (most := int(resources.cpus * MOST_ACTORS_PER_CPU) - 1):
        raise DistribError(
            f"{actors:,} actors cannot be scheduled: {resources.cpus:g} CPUs are free, "
            f"which is room for {max(most, 0):,}."
        )
    worthwhile = int(_UPDATES_FOR_A_CHUNK[wants_gpu] * settings.batch / settings.replay_ratio / page)
    if gpu_actors and stepping == "device":  # a step of its vector costs the host the same, however many it holds
        worthwhile = envs_within_lag = 2 * envs_within_lag  # with rollouts half as long
    most_envs = min(worthwhile, _MOST_ENVS_PER_ACTOR[stepping if gpu_actors and stepping else "copies"])
    envs = settings.envs_per_actor or max(math.ceil(_FEWEST_ENVS / actors), min(envs_within_lag // actors, most_envs))
    if gpu_actors and stepping == "threads" and not settings.envs_per_actor:
        envs -= envs % THREADED_GROUPS

    fewest = _fewest_pages(envs)
    rows = min(_useful_rows(settings.steps, spaces, wants_gpu), _rows_in_memory(page_format, resources))
    rows = settings.capacity or max(rows, fewest * page * _LONGEST_ROLLOUT)
    if rows < fewest * page:
        raise DistribError(
            f"A capacity of {rows:,} rows is too small for one rollout. It must be at least {fewest * page:,}."
        )
    shards = settings.shards or min(resources.nodes, _MOST_DEFAULT_SHARDS)
    striping = Striping(rows // page, shards, stripe=max(1, min(envs, rows // page // shards)))
    actor = ActorSpec(spaces, network, page_format, envs, actors, settings.policy_share * network.has_policy_head)
    cpu_share = _share(resources.cpus, actors + 1)
    settings = settings.model_copy(update={"hidden": network.hidden})
    plan = Plan(settings, actor, actors, striping, wants_gpu, cpu_share, gpu_actors, timing or Timing(), in_process)
    _check_memory(plan, resources)
    return plan


def _acts_on_gpu(settings: Settings, stepping: Stepping | None, work: int, in_process: bool) -> bool:
    """Whether one actor on the GPU beats those on CPUs. `work` is the multiplications in a step of all environments."""
    if stepping is None or not settings.gpu_actors:
        return False
    if stepping in ("device", "kernels"):
        return True
    if stepping == "copies":  # several actors step theirs side by side, which the GPU's one actor cannot
        return (in_process or settings.actors == 1) and work >= _WORK_FOR_A_GPU
    return (settings.actors or 1) == 1 and (stepping == "threads" or work >= _WORK_FOR_A_GPU)


def _share(available: float, processes: int) -> float:
    """What each process reserves. It is rounded down to a power of two, so that the shares fill whole CPUs."""
    return min(1, 2 ** math.floor(math.log2(available / processes)))


def _useful_rows(steps: int, spaces: Spaces, wants_gpu: bool) -> int:
    """The default capacity, if memory allows. On pictures, play gets worse once its first rows are overwritten."""
    if wants_gpu and spaces.image and spaces.image.is_picture and steps > _DEFAULT_CAPACITY:
        return min(steps, _MOST_DEFAULT_PICTURES)
    return min(2 * steps, _DEFAULT_CAPACITY)  # one-step episodes take two rows a step, and no run takes more


def _rows_in_memory(page_format: PageFormat, resources: Resources) -> int:
    """Rows that fill a quarter to a half of the memory: a power of two, so that it seldom differs between runs."""
    rows = resources.memory / 2 / page_format.dtype.itemsize * page_format.steps
    return 2 ** int(math.log2(max(rows, 1)))


def pool_page_bytes(page_format: PageFormat) -> int:
    return page_format.dtype.itemsize + page_format.steps * _TREE_BYTES_PER_ROW


def most_pages_per_env(shapes: Shapes, envs: int) -> int:
    return shapes.pool_pages // _fewest_pages(envs)


def _fewest_pages(envs: int) -> int:
    """The least that a pool must hold: the shortest chunk, and the old pages that rotate in with it."""
    return envs * (1 + OLD_PER_NEW)


def _check_memory(plan: Plan, resources: Resources) -> None:
    page_format, shards, free = plan.actor.page_format, plan.striping.shards, resources.memory
    processes = (plan.actors + shards + 3) * _PROCESS_BYTES
    if processes > free:
        raise DistribError(
            f"{plan.actors:,} actors and {shards} shards need {processes / 1e9:,.1f} GB, "
            f"and {free / 1e9:,.1f} GB are free."
        )
    page_bytes = pool_page_bytes(page_format) + page_format.steps * _VISIT_BYTES_PER_ROW
    pool = 0 if plan.wants_gpu else plan.shapes(CPU_POOL_BYTES).pool_pages * page_bytes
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
