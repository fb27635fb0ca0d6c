"""The structs that the host and the kernels share. `source.py` turns each into C, so they cannot drift apart."""

from dataclasses import fields
from typing import Any

import numpy as np

from distrib.learner import backend
from distrib.replay import pages

Record = np.dtype[np.void]

MOST_LEVELS = 4  # levels of the sum tree, enough for 256^4 rows


def record(**types: Any) -> Record:
    return np.dtype(list(types.items()), align=True)


def pointer(to: str) -> np.dtype[np.uint64]:
    return np.dtype(np.uint64, metadata={"c_type": f"{to}*"})


def like(dataclass: Any, number: type) -> Record:
    return record(**{field.name: number for field in fields(dataclass)})


def row(actions: int, dimensions: int) -> Record:
    """One row of a batch, without observations. `importance` is not yet normalised, and the return has `steps`."""
    floats = dict.fromkeys(("importance", "log_prob", "scaled_return", "discount"), np.float32)
    masks = {"legal": (np.bool_, (2, actions)), "gated": (np.bool_, (actions,))}
    taken = np.int32, (dimensions,)
    return record(row=np.int32, actions=taken, **floats, label=np.uint8, steps=np.uint8, valid=np.bool_, **masks)


COUNTERS = like(backend.Counters, np.int64)
TOTALS = like(backend.Totals, np.float32)
BEHAVIOUR = like(pages.Behaviour, np.float32)

POOL = record(
    pages=pointer("Page"),  # `slots` of them, then the fresh ring
    errors=pointer("float"),
    tree=pointer("float"),  # every level, leaves first
    cells=pointer("unsigned"),  # of each row, the fresh ring's too
    visits=pointer("int"),  # of each cell
    level_starts=(np.int32, (MOST_LEVELS,)),
    levels=np.int32,
    slots=np.int32,
    refresh_groups=np.int32,
)
SCALE = record(centre=np.float32, spread=np.float32)  # an entry of model.Scales
FILLED = record(pages=np.int32, fresh_pages=np.int32)
NOVELTY = record(total=np.int64, rows=np.int64)  # of the pool
PLACE = record(slot=np.int32, fresh_slot=np.int32)

# What the loss needs of the whole batch, summed over the rows of one forward block.
SHARES = record(**dict.fromkeys(("importance", "valid_rows", "fresh_rows", "gap", "gap_rows"), np.float32))
# One update's own values of what the controllers are about to change. `size` and `epsilon` are bias-corrected.
STEP = record(**dict.fromkeys(("alpha", "tau", "size", "epsilon", "gradient_clip", "decay"), np.float32))

MASTERS = record(**dict.fromkeys(("weights", "target", "first_moment", "second_moment"), pointer("float")))
PACKED = record(weights=pointer("Half"), vectors=pointer("float"))  # a network as the passes read it
SAVED = record(halves=pointer("Half"), floats=pointer("float"))  # what a batch leaves for its gradient

LAYER = record(
    width=np.int32,  # its true outputs
    inner=np.int32,  # its inputs and outputs, padded to multiples of 32
    columns=np.int32,
    weights=np.int32,  # in Packed.weights [columns][inner], and in the transposed copy [inner][columns]
    vectors=np.int32,  # in Packed.vectors: bias, gain and shift, `columns` each
    input=np.int32,  # in Saved.halves, each [ROWS][...]
    before_norm=np.int32,
    after_norm=np.int32,
    gain_terms=np.int32,
    normalised=np.int32,  # in Saved.floats
    inverse_spread=np.int32,
)

CONVOLUTION = record(
    **dict.fromkeys(("height", "width", "filters", "taps", "channels", "fold"), np.int32),  # of model.Convolution
    inner=np.int32,  # inputs and filters, padded to multiples of 32
    columns=np.int32,
    weights=np.int32,  # the transposed copy is [channels][tap][filters]
    vectors=np.int32,
    input=np.int32,  # in the images: a batch of inputs for each pass
    deltas=np.int32,  # in the images: the prioritized rows' gradient before the ReLU
    splits=np.int32,  # parts into which each tile's gradient is split
    first_part=np.int32,
)

DIMENSION = record(first=np.int32, count=np.int32, ordered=np.int32)  # of an action, among the head's columns

# Up to 32 x 32 elements of one parameter tensor. Its gradient is left^T x right.
TILE = record(
    left=np.int32,  # in Saved.halves, or -1 for a vector, whose left is all ones
    left_columns=np.int32,
    right=np.int32,
    right_columns=np.int32,
    flat=np.int32,  # in the master weights
    flat_columns=np.int32,
    rows=np.int32,
    columns=np.int32,
    packed=np.int32,  # in Packed.weights, or for a vector in Packed.vectors
    transposed=np.int32,
    backward_columns=np.int32,  # how many of its columns pass a gradient down
    splits=np.int32,  # if a convolution's, its gradient is the sum of this many parts, and `right` is the first
)

STRUCTS = {
    "Counters": COUNTERS,
    "Totals": TOTALS,
    "Behaviour": BEHAVIOUR,
    "Pool": POOL,
    "Scale": SCALE,
    "Filled": FILLED,
    "Novelty": NOVELTY,
    "Place": PLACE,
    "Shares": SHARES,
    "Step": STEP,
    "Masters": MASTERS,
    "Packed": PACKED,
    "Saved": SAVED,
    "Layer": LAYER,
    "Convolution": CONVOLUTION,
    "Dimension": DIMENSION,
    "Tile": TILE,
}


def value(struct: Record, *members: Any) -> np.ndarray[Any, Record]:
    """A struct to pass to a kernel by value."""
    with np.errstate(over="ignore"):
        return np.array([members], struct)
