"""Training several seeds at once, each in a folder of its own, and summing them up."""

import hashlib
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from distrib.background import in_background
from distrib.cluster import choice
from distrib.cluster.base import Cluster, Resources
from distrib.cluster.portion import Portion
from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.files import write_atomically
from distrib.model.policy import Policy
from distrib.monitoring.board import Board
from distrib.monitoring.display import Display
from distrib.monitoring.scores import Score
from distrib.run.callback import Callback, Progress, Watcher
from distrib.run.session import Session, attended, begun, closing_words, on_ray, suited, taken_up, unless_unread
from distrib.run.signals import Interrupted, StopRequest
from distrib.settings import Settings, amended
from distrib.storage.folder import RunFolder
from distrib.storage.lines import read_lines
from distrib.storage.summary import Outcome, Summary

MOST_SEEDS = 200  # each holds a lock, and so an open file

_BYTES_FOR_A_RUN = 1e9
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "interrupted", "stopped", "finished", "reached_target")


def start(
    environment: Environment, settings: Settings, seeds: int, callback: Callback | None, init_from: Policy | None
) -> Summary:
    """Trains so many seeds, counting on from the setting `seed`."""
    if isinstance(seeds, bool) or not hasattr(seeds, "__index__") or not 1 <= seeds <= MOST_SEEDS:
        raise DistribError(f"'seeds' is how many seeds to train, from 1 to {MOST_SEEDS}, and not {seeds!r}.")
    environment, settings = suited(environment, settings, init_from)
    _check_port(settings, seeds)
    each = [amended(settings, {"seed": settings.seed + number}) for number in range(seeds)]
    root = RunFolder(settings.out) if settings.out else RunFolder.unused(environment.name)
    root.check_free()
    with ExitStack() as held:
        sessions = [held.enter_context(begun(root.seed(it.seed), environment, it, init_from)) for it in each]
        try:
            summary = _Seeds(root, sessions, callback).run()
        except Exception:
            if any(line.get("steps") for session in sessions for line in read_lines(session.folder.metrics)):
                held.close()  # as after a success, which keeps the seeds that have not begun, for `resume`
            raise
    return _heard_out(sessions, summary)


def resume(root: RunFolder, changes: Mapping[str, Any], environment: Environment, callback: Callback | None) -> Summary:
    with ExitStack() as held:
        sessions = [held.enter_context(taken_up(folder, changes, environment)) for folder in root.seeds()]
        _check_port(sessions[0].settings, len(sessions))
        with _summary_withdrawn(root):
            summary = _Seeds(root, sessions, callback).run()
        return _heard_out(sessions, summary)


@contextmanager
def _summary_withdrawn(root: RunFolder) -> Iterator[None]:
    """Takes the summary of all seeds away while they go on. It comes back if the resume is refused before any has."""

    def summaries(folders: Sequence[RunFolder]) -> list[bytes | None]:
        return [folder.summary.read_bytes() if folder.summary.exists() else None for folder in folders]

    of_all, *of_seeds = summaries([root, *root.seeds()])
    root.summary.unlink(missing_ok=True)
    try:
        yield
    except Exception:
        if of_all and summaries(root.seeds()) == of_seeds:
            write_atomically(root.summary, of_all)
        raise


def runs_at_once(seeds: int, settings: Settings, resources: Resources) -> int:
    """A learner on a CPU keeps one busy, and its actor mostly waits. A learner on a GPU keeps an actor busy too."""
    on_gpu = settings.device != "cpu" and resources.gpus >= 1
    cpus_for_a_run = (settings.actors or 1) + on_gpu
    return max(1, min(seeds, int(resources.cpus // cpus_for_a_run), int(resources.memory // _BYTES_FOR_A_RUN)))


class _Seeds:
    def __init__(self, root: RunFolder, sessions: Sequence[Session], callback: Callback | None) -> None:
        self._root = root
        self._sessions = sessions
        self._summaries: dict[int, Summary] = {}
        self._errors: list[Exception] = []
        self._started = time.monotonic()
        process_lock, callback_lock = threading.Lock(), threading.Lock()

        def one_at_a_time(progress: Progress) -> object:
            assert callback
            with callback_lock:
                return not self._has_callback_raised and callback(progress)

        for session in sessions:
            session.process_lock = process_lock
            session.watcher = Watcher(one_at_a_time if callback else None)

    @property
    def _has_callback_raised(self) -> bool:
        return any(session.watcher.error for session in self._sessions)

    def run(self) -> Summary:
        first, summary = self._sessions[0], None
        with attended(sum(it.settings.steps for it in self._sessions), first.settings.quiet) as (stop, display):
            self._run_all(stop, display)
            display.close()
            if self._errors:
                raise self._errors[0]
            summary = self._summary()
            self._root.write_summary(summary)
            display.say(_closing_words(summary))
            display.say(f"The results are in {self._root.path} on {socket.gethostname()}")
        return unless_unread(summary)

    def _run_all(self, stop: StopRequest, display: Display) -> None:
        first, count = self._sessions[0], len(self._sessions)
        run_one = partial(self._run_one, stop, Board(display))
        beginning = f"Training {count} seeds of {first.environment.name} in {self._root.path}"
        if first.settings.actors == 0 or choice.why_not_ray(first.environment):
            display.say(f"{beginning}, one after another in this process")
            for session in self._sessions:
                run_one(partial(on_ray, stop, display), session)
            return
        with on_ray(stop, display) as cluster:
            resources = cluster.resources()
            at_once = runs_at_once(count, first.settings, resources)
            display.say(f"{beginning}, {at_once} at a time")
            portion = Portion(cluster, resources, at_once)
            waiting = deque(self._sessions)

            def take_turns() -> None:
                while True:
                    try:
                        session = waiting.popleft()
                    except IndexError:
                        return
                    run_one(lambda: nullcontext(portion), session)

            runs = [in_background(take_turns) for _ in range(at_once)]
            try:
                while wait(runs, 0.2).not_done:  # a wait with no end would hold signals back on Windows
                    pass
            finally:
                waiting.clear()
            for run in runs:
                run.result()

    def _run_one(
        self, stop: StopRequest, board: Board, ray: Callable[[], AbstractContextManager[Cluster]], session: Session
    ) -> None:
        """After a failure, the seeds that are under way go on to their end, and no other begins."""
        seed = session.settings.seed
        if self._errors or self._has_callback_raised:
            return
        try:
            stop.check()
            summary = self._summaries[seed] = session.run(stop, board.display_of(seed), ray)
            board.say(f"Seed {seed}: {closing_words(summary, session.scores())}")
        except Interrupted:
            return
        except Exception as error:
            self._errors.append(error)

    def _summary(self) -> Summary:
        seeds = tuple(summary for _, summary in sorted(self._summaries.items()))
        if not seeds:
            raise Interrupted
        outcomes = {seed.outcome for seed in seeds}
        if len(seeds) < len(self._sessions):
            outcomes.add("stopped" if self._has_callback_raised else "interrupted")
        final, best, random_play = (
            Score.of_sample(values) if None not in values else None
            for values in (
                [getattr(seed, name) for seed in seeds] for name in ("eval_return", "best_eval_return", "random_return")
            )
        )
        return Summary(
            run=self._root.path,
            env=seeds[0].env,
            outcome=min(outcomes, key=_WORST_FIRST.index),
            steps=sum(seed.steps for seed in seeds),
            updates=sum(seed.updates for seed in seeds),
            seconds=round(time.monotonic() - self._started, 3),
            device=seeds[0].device,
            eval_return=final.mean if final else None,
            eval_standard_error=final.standard_error if final else None,
            eval_interval=final.interval() if final else None,
            eval_episodes=sum(seed.eval_episodes or 0 for seed in seeds) if final else None,
            best_eval_return=best.mean if best else None,
            best_eval_standard_error=best.standard_error if best else None,
            random_return=random_play.mean if random_play else None,
            weights_sha256=hashlib.sha256("".join(seed.weights_sha256 for seed in seeds).encode()).hexdigest(),
            skipped_rows=sum(seed.skipped_rows for seed in seeds),
            skipped_updates=sum(seed.skipped_updates for seed in seeds),
            restarts=sum(seed.restarts for seed in seeds),
            seeds=seeds,
        )


def _check_port(settings: Settings, seeds: int) -> None:
    if settings.metrics_port and seeds > 1:
        raise DistribError("Several seeds cannot share one --metrics-port. Leave it out: each then takes a free one.")


def _heard_out(sessions: Sequence[Session], summary: Summary) -> Summary:
    for session in sessions:
        session.heard_out(summary)
    return summary


def _closing_words(summary: Summary) -> str:
    words = f"{len(summary.seeds)} seed{'s' * (len(summary.seeds) > 1)} took {summary.seconds:.1f} s."
    if summary.eval_return is None:
        return words
    words += f" Mean evaluation return: {summary.eval_return:.5g}"
    if summary.eval_interval:
        low, high = summary.eval_interval
        worst = min(seed.eval_return or 0 for seed in summary.seeds)
        words += f", with a 95% interval from {low:.5g} to {high:.5g}. The worst seed has {worst:.5g}"
    return words + "."
