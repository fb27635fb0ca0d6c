"""Results that may not be there yet: a call to a worker, or a copy from the device."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Pending(Protocol[T_co]):
    def ready(self) -> bool:
        """Whether `result` would return, or raise, at once."""

    def result(self) -> T_co: ...


@dataclass(frozen=True)
class Done(Generic[T_co]):
    value: T_co

    def ready(self) -> bool:
        return True

    def result(self) -> T_co:
        return self.value


@dataclass(frozen=True)
class Shared(Done[T_co]):
    """An argument of several calls, which a cluster need send only once."""

    copies: list[Any] = field(default_factory=list)  # the cluster's own handle to it, once it has one


class WorkerLost(Exception):
    """Raised by `Call.result` when the worker that owed the result has died or does not answer."""


class WorkerSilent(WorkerLost):
    """The worker may be alive, but its deadline has passed."""


class WorkerRaised(WorkerLost):
    """The worker's own code, or the user's environment in it, raised. The message is the traceback."""


class Call(Pending[Any], Protocol):
    def first_of(self, calls: Sequence[Any], seconds: float) -> int | None:
        """Waits up to `seconds` on calls of this kind, and gives the index of one that is ready."""


class Link(Protocol):
    """The way to a worker. Calls run in the order made, and a `Pending` argument arrives as its result."""

    def call(self, method: str, *arguments: Any) -> Call: ...


def first_ready(calls: Sequence[Call], seconds: float) -> int | None:
    """Waits up to `seconds` for one of the calls to have its answer, and gives its index."""
    return calls[0].first_of(calls, max(seconds, 0))
