"""The one exception that users are meant to see."""

import difflib
from collections.abc import Iterable


class DistribError(RuntimeError):
    """A failure whose message names the cause, and needs no traceback of ours."""


class WorkerFailed(DistribError):
    """A worker, or Ray itself, died or hung too often. Ray's logs may say why."""


class NoCuda(DistribError):
    """There is no GPU that the kernels can run on."""


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """' Did you mean …?' with the nearest of `known`, or nothing if none is near."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=cutoff)
    return f" Did you mean '{spellings[nearest[0]]}'?" if nearest else ""
