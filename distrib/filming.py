"""Filming a run's best policy for a report, within limits of time and size."""

from distrib.actors.film import Film, as_gif
from distrib.envs.drawing import PICTURES
from distrib.envs.environment import Given
from distrib.errors import DistribError
from distrib.monitoring.report.clip import Clip
from distrib.playing import Match
from distrib.storage.folder import RunFolder

_MOST_STEPS, _MOST_SECONDS = 1000, 10
_MOST_BYTES = 2_000_000
_SIZES = (200, 480), (50, 160)  # pictures, and pixels on their longest side; even noise fits in the second


def clip_of(folder: RunFolder, env: Given | None) -> Clip | str:
    """One episode where the run was evaluated, or on `env`, or else why there is none.

    Only an `env` that cannot be found or played is an error, since the user has just given it.
    """
    description = folder.description()
    origin = description.eval_origin or description.origin
    if env is None and (description.recipe is not None or not origin.can_render):
        return f"{origin.env} cannot render: it has no '{PICTURES}' in its metadata['render_modes']."
    if not folder.best_policy.exists():
        return "The run has no policy yet."
    match = None if env is None else Match.of(folder.path, env)
    try:
        return _filmed(match or Match.of(folder.path))
    except DistribError as error:
        return str(error)
    except Exception as error:  # of the user's own code, which must not cost the rest of the report
        return f"The environment raised {type(error).__name__}: {error}"


def _filmed(match: Match) -> Clip:
    for pictures, side in _SIZES:
        film = Film(match.environment, match.policy, 0, min(match.max_steps, _MOST_STEPS), _MOST_SECONDS)
        gif = as_gif(film, pictures, side)
        if len(gif) <= _MOST_BYTES:
            break
    return Clip(gif, film.steps, film.total_reward, film.is_whole)
