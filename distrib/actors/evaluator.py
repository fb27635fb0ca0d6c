"""Playing whole episodes with a greedy policy.

The work is done in slices, so that between two of them the evaluator can be seen to be alive, be given another policy,
or be closed.
"""

import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from distrib.actors.evaluation import Evaluation, Played, is_precise
from distrib.background import in_background
from distrib.envs.apart import Apart
from distrib.envs.batch import Batch, Step
from distrib.envs.copies import Copies
from distrib.envs.environment import Environment
from distrib.envs.generators import GlobalGenerators
from distrib.envs.stepper import Stepper
from distrib.episodes import Episodes
from distrib.model.acting import Actions, Head, best_columns
from distrib.model.argmax import Mask
from distrib.model.policy import Policy
from distrib.threads import one_thread, usable_cpus

STEP_CAP = 27_000  # caps episodes that have no time limit; it is the customary cap for Atari
MOST_COPIES = 50
MOST_EPISODES = 100_000
_FEWEST_FOR_AN_ERROR = 10  # episodes needed before a standard error is trusted to end an evaluation
_RANDOM_SHARE = 0.25  # the share of a thorough evaluation's time that the first random episodes may take
_WORK_OF_A_THREAD = 2**22  # multiplications that take as long as the Python of a forward pass on a new thread

T = TypeVar("T")
Work = Generator[None, None, T]  # a job that yields wherever a slice may end
Player = Callable[[NDArray[Any], Mask], Actions]


@dataclass(frozen=True)
class Thoroughness:
    """Asks an evaluation to go on beyond the requested episodes, until the mean is precise."""

    seconds: float  # the most time to spend on that
    rival: Policy | None = None  # an earlier policy, which then plays the same episodes if its mean was higher
    rival_mean: float = -math.inf


@dataclass(frozen=True)
class Request:
    policy: Policy
    heads: tuple[Head, ...]  # each is played, and the better is taken
    episodes: int
    seed: int  # of the first episode; the others count on from it
    patience: float = math.inf  # seconds, after which fewer episodes will do
    thoroughness: Thoroughness | None = None
    is_awaited: bool = True  # if not, training goes on meanwhile, and needs the other CPUs


@dataclass(frozen=True)
class Result:
    head: Head
    evaluation: Evaluation
    random_play: Evaluation | None = None
    rival: Evaluation | None = None


class _Round:
    """The sums of one episode in each copy of a batch."""

    def __init__(self, batch: Batch, max_steps: int) -> None:
        self._batch = batch
        self._max_steps = max_steps
        self._episodes = Episodes(
            np.zeros(batch.count, np.int64), np.zeros(batch.count), np.zeros(batch.count, np.int64)
        )
        self._capped = np.zeros(batch.count, bool)

    def add(self, step: Step, counts: Mask) -> Mask:
        """Adds the step of the copies for which it `counts`, and marks those whose episodes it ends."""
        episodes = self._episodes
        episodes.returns[counts] += np.nan_to_num(step.rewards[counts], posinf=0, neginf=0)
        episodes.lengths[counts] += 1
        ended = counts & (step.ended | (episodes.lengths >= self._max_steps))
        if ended.any():
            self._capped |= ended & ~step.ended
            for key, values in self._batch.measures(ended).items():
                episodes.measures.setdefault(key, episodes.measure(key))[ended] = values
        return ended

    def first(self, count: int) -> Played:
        return Played(self._episodes[:count], int(self._capped[:count].sum()))


class Evaluator:
    def __init__(self, environment: Environment, copies: int = 20, max_steps: int | None = None) -> None:
        """The copies of the environment are made when they are first needed, and kept until `close`."""
        self._environment = environment
        self._copies = min(environment.lent_copies or copies, MOST_COPIES)
        self._max_steps = max_steps or environment.time_limit or STEP_CAP
        self._batch: Batch | None = None
        self._work: Work[Result] | None = None
        self._seconds_before = self._slice_started = 0.0

    def begin(self, request: Request) -> None:
        """Starts an evaluation, and drops any that is under way."""
        self._work = self._evaluate(request)
        self._generators = GlobalGenerators(request.seed)
        self._cpus = usable_cpus() if request.is_awaited else 1

    def advance(self, seconds: float) -> Result | None:
        """Plays for about `seconds`. Returns the result from the slice that completes it, and None from any other."""
        if self._work is None:
            return None
        with self._generators.installed(), one_thread():
            if self._batch is None and not self._environment.play:
                threaded = self._environment.make_threaded
                self._batch = Apart(threaded, self._copies) if threaded else self._environment.make(self._copies)
            self._slice_started = time.monotonic()
            try:
                next(self._work)
                while time.monotonic() - self._slice_started < seconds:
                    next(self._work)
            except StopIteration as end:
                self._work = None
                return end.value
            finally:
                self._seconds_before = self._clock()
        return None

    def evaluate(self, policy: Policy, episodes: int, seed: int, patience: float = math.inf) -> Evaluation:
        """Runs a whole evaluation in one slice."""
        self.begin(Request(policy, (policy._head,), episodes, seed, patience))
        result = self.advance(math.inf)
        assert result
        return result.evaluation

    def close(self) -> None:
        batch, self._batch = self._batch, None
        self._work = None
        if batch:
            batch.close()

    def _clock(self) -> float:
        """Seconds of play, without the pauses between slices."""
        return self._seconds_before + time.monotonic() - self._slice_started

    def _evaluate(self, request: Request) -> Work[Result]:
        played = {}
        for head in request.heads:
            played[head] = yield from self._first_episodes(request.policy._with_head(head), request.seed, request)
        head = max(played, key=lambda head: played[head].mean)
        episodes = played[head]
        policy = request.policy._with_head(head)
        seed = request.seed
        if (thoroughness := request.thoroughness) is None or self._environment.play:
            return Result(head, self._summed_up(episodes))
        if len(played) > 1:  # the episodes that chose the head would flatter it
            seed += request.episodes
            episodes = yield from self._first_episodes(policy, seed, request)
        episodes, random_play = yield from self._until_precise(policy, episodes, seed, thoroughness.seconds)
        rival = None
        if thoroughness.rival and thoroughness.rival_mean > episodes.mean:
            seconds = max(thoroughness.seconds, request.patience)
            rematch = yield from self._play(self._player(thoroughness.rival), seed, len(episodes), seconds)
            rival = self._summed_up(rematch)
        return Result(head, self._summed_up(episodes), random_play, rival)

    def _first_episodes(self, policy: Policy, seed: int, request: Request) -> Work[Played]:
        if self._environment.play:
            total, steps = self._environment.play(policy)
            return Played(Episodes(np.array([steps]), np.array([total]), np.array([steps])))
        return (yield from self._play(self._player(policy), seed, request.episodes, request.patience))

    def _until_precise(
        self, policy: Policy, episodes: Played, seed: int, seconds: float
    ) -> Work[tuple[Played, Evaluation | None]]:
        """Adds episodes until the policy's mean is precise, or the time runs out.

        Each round adds half as many again, of the policy or of random play, whichever is less sure. Returns the
        policy's episodes, and the evaluation of random play.
        """
        deadline = self._clock() + seconds
        rng = np.random.default_rng(seed)

        def wander(inputs: NDArray[Any], legal: Mask) -> Actions:
            return best_columns(rng.random(legal.shape), legal, self._environment.spaces.action_space.head)

        random_seed = seed + 2 * MOST_EPISODES
        count = max(self._copies, _FEWEST_FOR_AN_ERROR)
        wandered = yield from self._play(wander, random_seed, count, _RANDOM_SHARE * seconds, finishes_one=False)
        while len(wandered) and len(episodes) < MOST_EPISODES and (left := deadline - self._clock()) > 0:
            own, random_play = self._summed_up(episodes), self._summed_up(wandered)
            if len(episodes) >= _FEWEST_FOR_AN_ERROR and is_precise(own, random_play):
                break
            is_noisier = (random_play.standard_error or 0) > 1.5 * (own.standard_error or math.inf)
            if is_noisier and len(wandered) < len(episodes):
                more = max(len(wandered) // 2, self._copies)
                wandered += yield from self._play(wander, random_seed + len(wandered), more, left, finishes_one=False)
            else:
                more = min(max(len(episodes) // 2, self._copies), MOST_EPISODES - len(episodes))
                episodes += yield from self._play(self._player(policy), seed + len(episodes), more, left)
        return episodes, self._summed_up(wandered) if len(wandered) else None

    def _player(self, policy: Policy) -> Player:
        """A large network's rows are shared among threads. Their Python runs in turn, so their number is a root."""
        work = policy._network.work

        def choose(inputs: NDArray[Any], legal: Mask) -> Actions:
            worthwhile = math.isqrt(len(inputs) * work // _WORK_OF_A_THREAD)
            if (threads := min(worthwhile, len(inputs), self._cpus)) < 2:
                return policy._choose(inputs, legal)
            own, *others = zip(np.array_split(inputs, threads), np.array_split(legal, threads), strict=True)
            choosing = [in_background(policy._choose, *rows) for rows in others]
            return np.concatenate([policy._choose(*own), *(it.result() for it in choosing)])

        return choose

    def _play(self, player: Player, seed: int, count: int, seconds: float, finishes_one: bool = True) -> Work[Played]:
        """Plays `count` episodes, or fewer if the time runs out.

        An episode that is counted has been played to its end, and so has every one before it. Taking whichever end
        first would favour short ones.
        """
        started = self._clock()
        rounds: list[Played] = []
        done = 0
        while done < count and (self._clock() - started < seconds or (finishes_one and not done)):
            rounds.append((yield from self._round(player, seed + done, count - done, started, seconds, finishes_one)))
            done += len(rounds[-1])
        return Played(Episodes.joined([it.episodes for it in rounds]), sum(it.capped for it in rounds))

    def _round(
        self, player: Player, seed: int, count: int, started: float, seconds: float, finishes_one: bool
    ) -> Work[Played]:
        """Plays an episode in each copy. Once half the time is gone, copies that can step apart finish one by one."""
        assert self._batch
        batch = self._batch
        count = min(count, batch.count)
        stepper = Stepper(batch, self._environment.spaces, seed, watched=count)
        head = self._environment.spaces.action_space.head
        round_ = _Round(batch, self._max_steps)
        steps_apart = isinstance(batch, Copies | Apart)
        playing = np.arange(batch.count) < count
        actions = head.columns(np.zeros(batch.count * len(head), np.intp))
        while playing.any():
            yield
            spent = self._clock() - started
            first = int(playing.argmax())
            wanted = playing.copy()
            if spent > seconds and not finishes_one:
                return round_.first(first)
            legal = stepper.now.legal
            if not steps_apart and not legal.all():  # those that do not play step all the same, so need legal actions
                actions = best_columns(np.zeros(legal.shape, np.float32), legal, head)
            if steps_apart and spent > seconds / 2:
                wanted[first + 1 :] = False
                if spent > seconds:
                    count = first + 1
                    playing = wanted.copy()
            rows = np.flatnonzero(wanted)
            actions[rows] = player(stepper.now.inputs[rows], legal[rows])
            step = stepper.step(actions, wanted)
            playing &= ~round_.add(step, playing & wanted)
        return round_.first(count)

    def _summed_up(self, episodes: Played) -> Evaluation:
        return episodes.summed_up(int(episodes.episodes.lengths[0]) if self._environment.play else self._max_steps)
