"""Calls to Ray actors, in the terms that the rest of the program uses."""

import re
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from distrib.errors import DistribError
from distrib.pending import Done, Pending, WorkerLost


class WorkerRaised(WorkerLost):
    """The worker's own code, or the user's environment in it, raised. The message is the traceback."""


class RayCall:
    def __init__(self, reference: Any, timeout: float | None) -> None:
        self.reference = reference
        self._timeout = timeout
        self._done: Done[Any] | None = None

    def ready(self) -> bool:
        return first_ready([self], 0) is not None

    def result(self) -> Any:
        if self._done is None:
            try:
                self._done = Done(ray.get(self.reference, timeout=self._timeout))
            except GetTimeoutError:
                raise WorkerLost(f"it gave no answer in {self._timeout:g} s") from None
            except RayError as error:
                raise _translated(error) from None
        return self._done.value


class RayLink:
    def __init__(self, handle: Any, timeout: float | None) -> None:
        self.handle = handle
        self._timeout = timeout

    def call(self, method: str, *arguments: Any) -> RayCall:
        # A reference lets Ray move a large result straight from where it was made.
        arguments = tuple(
            argument.reference
            if isinstance(argument, RayCall)
            else argument.value
            if isinstance(argument, Done)
            else argument
            for argument in arguments
        )
        return RayCall(getattr(self.handle, method).remote(*arguments), self._timeout)


def first_ready(calls: Sequence[Pending[Any]], seconds: float) -> int | None:
    """The index of a call that has its answer, within `seconds`."""
    references = [call.reference for call in calls if isinstance(call, RayCall)]
    if len(references) < len(calls):
        return next((index for index, call in enumerate(calls) if call.ready()), None)
    ready, _ = ray.wait(references, timeout=max(seconds, 0))
    return references.index(ready[0]) if ready else None


def _translated(error: RayError) -> Exception:
    raised = error if isinstance(error, RayTaskError) else getattr(error, "cause", None)
    if not isinstance(raised, RayTaskError):
        if getattr(error, "actor_init_failed", False):
            return WorkerRaised(str(error))
        return WorkerLost("its process or its node has died")
    if isinstance(raised.cause, DistribError):
        return raised.cause
    if isinstance(raised.cause, RayError):  # an argument was lost on its way there
        return WorkerLost("it could not get the data that it was sent")
    return WorkerRaised(re.sub(r"\x1b\[\d+m", "", str(raised)).rstrip())
