"""How a run ended."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from distrib.files import json_file

Outcome = Literal["finished", "reached_target", "stopped", "interrupted", "failed"]


@dataclass(frozen=True)
class Summary:
    """What `train` and `resume` return, and what summary.json holds."""

    run: Path
    env: str
    outcome: Outcome
    steps: int
    updates: int
    seconds: float  # of the whole run, starts and evaluations included
    device: str
    eval_return: float | None  # of the final policy; if the run ended early, of the last one evaluated
    best_eval_return: float | None  # of the policy that `load_policy` gives
    weights_sha256: str
    skipped_rows: int
    skipped_updates: int
    restarts: int
    eval_standard_error: float | None = None  # of `eval_return`; a single episode gives none
    eval_episodes: int | None = None
    best_eval_standard_error: float | None = None
    random_return: float | None = None  # the mean return of random legal actions
    # Of several seeds: each one's own summary, and the 95% interval of their mean. Returns above are then means over
    # the seeds, with the standard errors of those means, and counts are sums.
    seeds: "tuple[Summary, ...]" = ()
    eval_interval: tuple[float, float] | None = None

    def __fspath__(self) -> str:
        """A summary stands for its run's folder wherever a path is taken, as in `load_policy`."""
        return str(self.run)


def summary_file(summary: Summary) -> bytes:
    return json_file(_plain(summary))


def _plain(summary: Summary) -> dict[str, Any]:
    return {**vars(summary), "run": str(summary.run), "seeds": [_plain(seed) for seed in summary.seeds]}
