"""Telling the user's callback how a run is going, and hearing whether it should go on."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from distrib.actors.evaluation import Evaluation
from distrib.model.policy import Policy

_SECONDS_BETWEEN = 1  # calls that bring no evaluation

is_in_a_callback = ContextVar("is_in_a_callback", default=False)


@dataclass(frozen=True)
class Progress:
    """What a callback is given."""

    steps: int
    policy: Policy  # as it is after those steps; it does not change afterwards
    evaluation: Evaluation | None  # of that policy, if one has just been played
    metrics: dict[str, float]  # the latest row of `history(run).metrics`, less what has no value yet
    run: Path


Callback = Callable[[Progress], object]


class Watcher:
    """Calls a callback, and keeps what it raises until the run has saved itself."""

    def __init__(self, callback: Callback | None = None) -> None:
        self.error: BaseException | None = None
        self.wants_an_end = False
        self._callback = callback
        self._due = 0.0

    @property
    def is_present(self) -> bool:
        return self._callback is not None

    @property
    def is_due(self) -> bool:
        return self.is_present and time.monotonic() >= self._due

    def tell(self, progress: Progress) -> None:
        if self._callback is None or self.wants_an_end:
            return
        token = is_in_a_callback.set(True)
        try:
            answer = self._callback(progress)
            self.wants_an_end = answer is False or (hasattr(answer, "dtype") and not answer)
        except BaseException as error:  # `sys.exit` too must not cost the run
            self.error = error
            self.wants_an_end = True
        finally:
            is_in_a_callback.reset(token)
        self._due = time.monotonic() + _SECONDS_BETWEEN
