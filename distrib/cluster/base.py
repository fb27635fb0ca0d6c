"""What a run needs of the place where its workers live."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    cpus: float
    gpus: float
    memory: float  # bytes
    largest_node_memory: float
    nodes: int
