"""The hook through which an environment of distrib's own can hold actions back from an actor."""

from typing import Any

from distrib.envs.batch import View
from distrib.isv import Isv
from distrib.model.argmax import Mask
from distrib.model.network import Floats, Outputs


class Gate:
    """The default gate, which holds nothing back. An actor calls `allowed` before each step, and `row` after it."""

    def allowed(self, outputs: Outputs, inputs: Floats, legal: Mask, isv: Isv) -> Mask:
        return legal

    def row(self, before: View, after: View, valid: Mask) -> dict[str, Any]:
        """Further fields of the step's row in the pages."""
        return {}

    def take_sums(self) -> dict[str, float]:
        """Further fields of `Behaviour`, summed since the last call."""
        return {}
