"""An actor's kernels, with the sizes that they are compiled for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from distrib.actors.actor import ActorSpec
from distrib.learner.backend import Shapes
from distrib.learner.cuda.kernels import Kernels
from distrib.learner.cuda.layout import Layout

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device


class Program(Kernels):
    def __init__(self, device: "Device", spec: ActorSpec, source: Callable[[Shapes, Layout], str]) -> None:
        self.spec = spec
        self.shapes = Shapes(spec.network, spec.page_format, spec.envs, pool_pages=0, fresh_pages=0)
        self.layout = Layout(self.shapes)
        super().__init__(device, source(self.shapes, self.layout))
