"""The centre and the spread of each input, which let the network take observations in any units.

The replay keeps raw observations, and scales are applied on the way into the network. So a scale can change
during a run, and the rows that are already stored follow it.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

AS_IS = 0.0  # the spread of an input that is not scaled, such as a category
# The spread of an input that has never moved. The network has learned nothing of it, and sees 0.
CONSTANT = np.inf
SCALED_LIMIT = 20.0  # spreads; an outlier beyond it would drown every other input

Numbers = NDArray[np.float32]


def _empty() -> Numbers:
    return np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Scales:
    """A centre and a spread for each plane of the image, then for each other input. With none, nothing is scaled.

    An input becomes (x − centre) / spread, held within SCALED_LIMIT. A squashing function such as asinh would need
    no limit, but it blurs the large values on which some tasks turn.
    """

    centres: Numbers = field(default_factory=_empty)
    spreads: Numbers = field(default_factory=_empty)
    planes: int = 0

    def __len__(self) -> int:
        return len(self.centres)

    @np.errstate(all="ignore")
    def apply(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Scales inputs [..., width], as `Spaces` encodes them, to what the network takes."""
        if not len(self):
            return inputs
        pixels = inputs.shape[-1] - (len(self) - self.planes)
        centres, divisors, limits = (operand[self.planes :] for operand in self.operands)
        numbers = _scaled(inputs[..., pixels:], centres, divisors, limits)
        if not pixels:
            return numbers
        planes = inputs[..., :pixels].reshape(*inputs.shape[:-1], self.planes, -1)
        planes = _scaled(planes, *(operand[: self.planes, None] for operand in self.operands))
        return np.concatenate([planes.reshape(*inputs.shape[:-1], pixels), numbers], axis=-1)

    @cached_property
    def operands(self) -> tuple[Numbers, Numbers, Numbers]:
        """What to subtract from each entry, what to divide it by, and the limit of the result."""
        is_scaled = self.spreads != AS_IS
        limits = np.where(is_scaled, SCALED_LIMIT, np.inf).astype(np.float32)
        return self.centres, np.where(is_scaled, self.spreads, 1), limits

    def pairs(self, entries: int) -> Numbers:
        """[entries, 2]: each centre beside its spread, as the kernels read them."""
        return np.stack([self.centres, self.spreads], axis=1) if len(self) else np.zeros((entries, 2), np.float32)

    def tensors(self) -> dict[str, Numbers]:
        """The centres and the spreads as named tensors, for a safetensors file."""
        return {"scales.centres": self.centres, "scales.spreads": self.spreads} if len(self) else {}

    @staticmethod
    def from_tensors(tensors: dict[str, Any], planes: int) -> "Scales":
        if "scales.centres" not in tensors:
            return UNSCALED
        return Scales(tensors["scales.centres"], tensors["scales.spreads"], planes)


UNSCALED = Scales()


def _scaled(values: NDArray[Any], centres: Numbers, divisors: Numbers, limits: Numbers) -> Numbers:
    scaled = values - centres
    scaled /= divisors
    np.minimum(scaled, limits, out=scaled)
    return np.maximum(scaled, -limits, out=scaled)
