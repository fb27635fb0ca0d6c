"""The structs that an actor's kernels share with the host, and the text that NVRTC compiles."""

from collections.abc import Sequence

import numpy as np

from distrib.learner.backend import Shapes
from distrib.learner.cuda import source as learner
from distrib.learner.cuda.layout import Layout
from distrib.learner.cuda.records import Record, like, pointer, record
from distrib.replay.pages import Behaviour

OPEN_PAGES = 3  # for each environment. A step can write two rows, and so fill two pages and begin a third
FIRST, STEP, RESTART = range(3)  # the moments of writer.cu
KINDS = tuple(
    map(np.dtype, ("uint8", "int8", "int32", "int64", "float32", "float64", "bool"))
)  # that exchange.cu reads

PLAYER = record(
    clock=np.int64,  # steps ever taken, which with the seed decide every random number
    row=np.int32,  # among the rows of its pages
    age=np.int32,  # as in a page's `ages`
    ended=np.bool_,  # whether its latest step ended an episode
    resetting=np.bool_,  # whether its next row only starts a new episode
)
HOLD = record(choice=np.int32, steps_left=np.int32)
SUMS = like(Behaviour, np.float64)
OUTCOME = record(reward=np.float64, terminated=np.bool_, ended=np.bool_)
TROUBLES = record(stack_broken=np.bool_, outside_space=np.bool_)
FOREIGN = record(data=pointer("const void"), kind=np.int32)  # an environment's array, and its place in KINDS
ENCODING = record(  # of one input
    **dict.fromkeys(("centre", "spread", "limit", "low", "high"), np.float32),  # a category's `centre` is its value
    element=np.int32,  # of its part
    is_category=np.bool_,
    is_whole=np.bool_,  # whether the element must be a whole number from `low` to `high`
)

_LEARNER_FILES = (
    "lanes.cuh",
    "argmax.cuh",
    "product.cuh",
    "scales.cuh",
    "hashing.cuh",
    "forward.cu",
    "gradients.cu",
    "adam.cu",
    "dimensions.cuh",
)
_LEARNER_KERNELS = ("pack", "stage_images", "convolve", "first_layer")


def sight(shapes: Shapes) -> Record:
    """An encoded observation, and the head's legal columns."""
    page_format = shapes.page_format
    is_float = "float32" in (page_format.observation_dtype, page_format.frame_dtype)
    inputs = np.float32 if is_float else np.uint8, (shapes.network.inputs,)
    return record(inputs=inputs, legal=(np.bool_, (page_format.actions,)))


def choosing(shapes: Shapes, layout: Layout, gates: Sequence[str] = ()) -> str:
    """The kernels that choose actions, where `shapes.batch` is the number of environments.

    A market gives the text that defines its `gates`.
    """
    borrowed = learner.with_only(learner.source(shapes, layout, _LEARNER_FILES), _LEARNER_KERNELS)
    structs = _structs(Player=PLAYER, Hold=HOLD, Sums=SUMS)
    return "\n".join([borrowed, structs, _read("players.cuh"), *gates, _read("chooser.cu")])


def source(shapes: Shapes, layout: Layout) -> str:
    """The kernels that choose actions, write pages, and exchange arrays with an environment."""
    integers = {"WIDTH": shapes.network.inputs, "OLDEST_AGE": shapes.page_format.stack - 1, "OPEN_PAGES": OPEN_PAGES}
    integers |= {"FIRST": FIRST, "STEP": STEP, "RESTART": RESTART}
    return "\n".join(
        [
            choosing(shapes, layout),
            *(f"constexpr int {name} = {number};" for name, number in integers.items()),
            f"namespace kind {{ enum : int {{ {', '.join(it.name for it in KINDS[:-1])} }}; }}",
            _structs(Sight=sight(shapes), Outcome=OUTCOME, Troubles=TROUBLES, Foreign=FOREIGN, Encoding=ENCODING),
            _read("writer.cu"),
            _read("exchange.cu"),
        ]
    )


def _structs(**structs: Record) -> str:
    return "\n".join(learner.struct(name, members) for name, members in structs.items())


def _read(name: str) -> str:
    return learner.read(name, __package__)
