"""What a run needs of the place where its workers live."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from distrib.errors import DistribError
from distrib.pending import Call, Link


class CannotTravel(DistribError):
    """Something that a worker was given cannot be made again in the worker's process."""


@dataclass(frozen=True)
class Resources:
    """What is free for a run."""

    cpus: float
    gpus: float  # that CUDA can run on
    memory: float  # bytes
    largest_node_memory: float
    nodes: int


@dataclass(frozen=True)
class Placement:
    """What a worker reserves, and where it goes: with any, apart from its kind, by the driver, or on the nth node."""

    cpus: float = 0
    gpus: float = 0
    node: Literal["any", "spread", "driver"] | int = "any"


class Worker(Link, Protocol):
    def started(self) -> Call:
        """A call that is answered once the worker has been made, or raises what its making raised."""

    def drop_waiting_calls(self) -> None:
        """Spares the worker the calls that it has not begun, if that can be done."""

    def kill(self) -> None: ...


class Cluster(Protocol):
    in_process: bool

    def resources(self) -> Resources: ...

    def share(self, value: Any) -> Any:
        """Gives a stand-in for `value` among a worker's arguments, so that it is sent to each node only once."""

    def spawn(self, kind: type, arguments: tuple[Any, ...], placement: Placement, timeout: float) -> Worker:
        """Starts making `kind(*arguments)`. A result that takes longer than `timeout` counts as the worker's loss."""

    def if_driver_dies(self, run: Path, files: dict[Path, bytes | None], message: str) -> None:
        """Arranges for files to be written, or removed if None, and a message shown, should this process be ended."""
