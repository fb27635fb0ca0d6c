"""Playing a trained policy: finding it, finding its environment again, and evaluating it there."""

import math
import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distrib.actors import film
from distrib.actors.evaluation import Evaluation, cap_notice
from distrib.actors.evaluator import MOST_EPISODES, STEP_CAP, Evaluator
from distrib.envs.environment import Environment, Given, find, name_of
from distrib.errors import DistribError
from distrib.model.policy import Policy, load_policy
from distrib.run.plan import evaluation_copies
from distrib.settings import Settings
from distrib.storage.folder import RunFolder, lasting

_EPISODES, _PATIENCE = 100, 120  # by default: episodes, and seconds
_LARGEST = 2**63 - 1


def policy_in(source: Policy | str | os.PathLike[str], final: bool = False) -> Policy:
    """A policy as it is, the one in a file, or the best or the final one of a run."""
    if not isinstance(source, Policy) and not Path(source).is_file():
        folder = RunFolder(source)
        if not folder.best_policy.exists():
            folder.description()  # says what the folder is, if it is no run
        return load_policy(folder.final_policy if final else folder.path)
    if final:
        raise DistribError("'final' chooses between the policies of a run folder, and this is a single policy.")
    return source if isinstance(source, Policy) else load_policy(source)


@dataclass(frozen=True)
class Match:
    """A policy, and an environment that it can play."""

    policy: Policy
    environment: Environment
    settings: Settings

    @staticmethod
    def of(
        source: Policy | str | os.PathLike[str],
        env: Given | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        final: bool = False,
    ) -> "Match":
        """A run is played where its evaluations were, unless `env` is given. A market plays its validation span."""
        policy = policy_in(source, final)
        if isinstance(source, Policy) or Path(source).is_file():
            if env is None:
                raise DistribError("A policy does not know its environment. Give it with --env, or env= in Python.")
            environment, settings = find(env, arguments=env_kwargs), Settings.model_construct()
        else:
            folder = RunFolder(source)
            environment, settings = _environment_of(folder, env, env_kwargs), folder.description().settings
        return Match(policy, environment.encoded_as(policy._spaces), settings)

    @property
    def max_steps(self) -> int:
        return self.settings.eval_max_steps or self.environment.time_limit or STEP_CAP


def evaluated(
    source: Policy | Path,
    env: Given | None,
    episodes: int | None,
    env_kwargs: Mapping[str, Any] | None,
    seed: int,
    final: bool,
    max_steps: int | None,
    video: str | os.PathLike[str] | None,
) -> tuple[Evaluation, list[str]]:
    """Does what `distrib.evaluate` describes. Also gives what the user should be told."""
    for name, value, least, most in (
        ("episodes", episodes, 1, MOST_EPISODES),
        ("seed", seed, 0, _LARGEST),
        ("max_steps", max_steps, 1, _LARGEST),
    ):
        if value is not None and not (hasattr(value, "__index__") and least <= value <= most):
            raise DistribError(f"'{name}' must be a whole number from {least} to {most:,}, not {value!r}.")
    if video is not None:
        film.check_video_path(Path(video))
    match = Match.of(source, env, env_kwargs, final)
    environment, asked, max_steps = match.environment, int(episodes or _EPISODES), int(max_steps or match.max_steps)
    if video is not None:
        film.write_video(film.Film(environment, match.policy, int(seed), max_steps), lasting(Path(video)))
    with closing(Evaluator(environment, evaluation_copies(match.settings, asked, environment.timing), max_steps)) as it:
        result = it.evaluate(match.policy, asked, int(seed), patience=math.inf if episodes else _PATIENCE)
    notices = [*environment.notices, *filter(None, [cap_notice(result)])]
    if environment.play:
        notices.append("A market's return is the profit on its validation span.")
    elif result.episodes < asked:
        notices.append(f"Time ran out after {result.episodes:,} episodes. With --episodes, all are played.")
    return result, notices


def _environment_of(folder: RunFolder, env: Given | None, env_kwargs: Mapping[str, Any] | None) -> Environment:
    description = folder.description()
    if description.recipe is not None:
        from distrib.market.study import Study

        if env is not None or env_kwargs:
            raise DistribError("A market run plays its own books. `distrib market backtest` takes other files.")
        study, fold = Study.stored_in(folder)
        return study.environment(fold, *study.seen_tapes(study.books(), fold))
    origin = description.eval_origin or description.origin
    if env is not None and name_of(env) == description.env != origin.env:
        origin = description.origin
    return origin.find(env, env_kwargs)
