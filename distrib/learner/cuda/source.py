"""The text that NVRTC compiles: a header made for the run's shapes, and then the kernels' files."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from distrib import isv
from distrib.learner.backend import Shapes
from distrib.learner.cpu import adam, controllers, hashing, loss, signals, visits
from distrib.learner.cuda import records
from distrib.learner.cuda.layout import CONTROL_THREADS, FANOUT, Layout
from distrib.model.network import NORM_EPSILON
from distrib.model.scales import AS_IS, SCALED_LIMIT
from distrib.replay.pages import BEHAVIOUR_STEPS, NO_ERROR

OPTIONS = ("--std=c++17",)
KERNEL = re.compile(r'extern "C" __global__ (?:__launch_bounds__\([^)]+\) )?void (\w+)')
PRIMITIVES = "primitives.cuh"
FILES = (  # each may use what is before it
    "lanes.cuh",
    "argmax.cuh",
    "projection.cuh",
    "product.cuh",
    "scales.cuh",
    "hashing.cuh",
    "visits.cuh",
    "priorities.cu",
    "insert.cu",
    "sample.cu",
    "forward.cu",
    "backward.cu",
    "gradients.cu",
    "adam.cu",
    "dimensions.cuh",
    "loss.cu",
    "kurtosis.cuh",
    "signals.cuh",
    "controllers.cu",
)

C_TYPES = {
    "bool": "bool",
    "uint8": "unsigned char",
    "int32": "int",
    "int64": "long long",
    "float32": "float",
    "float64": "double",
}


def source(shapes: Shapes, layout: Layout, names: Sequence[str] = FILES) -> str:
    """Joins the generated header and the kernels' files into one text.

    The pool's size and the seed are not in it, so runs that differ only in those share a compiled copy.
    """
    needed = {"first_layer.cu": layout.has_many_inputs, "convolutions.cu": shapes.network.convolutions}
    names = [*names, *(name for name, is_needed in needed.items() if is_needed)]
    return "\n".join([read(PRIMITIVES), '#line 1 "generated.cuh"', *_header(shapes, layout), *map(read, names)])


def with_only(text: str, kernels: Collection[str]) -> str:
    """The other kernels become functions that nothing calls, which saves the time to compile them."""
    return KERNEL.sub(lambda it: it[0] if it[1] in kernels else f'extern "C" __device__ inline void {it[1]}', text)


def read(name: str, package: str = __package__) -> str:
    return f'#line 1 "{name}"\n' + files(package).joinpath(name).read_text(encoding="utf-8")


def _header(shapes: Shapes, layout: Layout) -> Iterator[str]:
    network, page_format = shapes.network, shapes.page_format
    integers = {
        "INPUTS": page_format.inputs,
        "PLANES": network.planes,
        "FEATURES": network.features,
        "CONVOLUTION_DEPTH": len(layout.convolutions),
        "DEPTH": len(network.hidden),
        "ACTIONS": network.actions,
        "DIMENSIONS": len(network.choices),
        "WIDEST": network.choices.widest,
        "ANY_ORDERED": int(any(network.ordered)),
        "POLICY_HEAD": int(network.has_policy_head),
        "ROW_WARPS": layout.row_warps,
        "LOSS_THREADS": layout.loss_threads,
        "ATOMS": network.atoms,
        "FORECAST_BINS": network.forecast_bins,
        "PAGE_STEPS": shapes.page_format.steps,
        "BATCH": shapes.batch,
        "PRIORITIZED_ROWS": shapes.prioritized_rows,
        "ROWS": layout.rows,
        "FORWARD_ROW_TILES": layout.forward_row_tiles,
        "BACKWARD_ROW_TILES": layout.backward_row_tiles,
        "SUMS_STRIDE": layout.sums_stride,
        "LOGITS_FIT_SHARED": int(layout.logits_fit_shared),
        "MANY_INPUTS": int(layout.has_many_inputs),
        "SAVED_SCALED_DELTAS": layout.saved_scaled_deltas,
        "SAVED_INPUT_SCALES": layout.saved_input_scales,
        "TILES": len(layout.tiles),
        "FANOUT": FANOUT,
        "MOST_LEVELS": records.MOST_LEVELS,
        "STREAMS": hashing.STREAMS,
        "CELLS_PER_ROW": visits.CELLS_PER_ROW,
        "NO_CELL": visits.NO_CELL,
        "KNOWN_DOUBLINGS": visits.KNOWN_DOUBLINGS,
        "NOVELTY_UNITS": visits.NOVELTY_UNITS,
        "FEWEST_EPISODES": signals.FEWEST_EPISODES,
        "CONTROL_THREADS": CONTROL_THREADS,
        "LARGEST_ERROR_FIELD": (records.TOTALS.names or ()).index("largest_error"),
        "ISV_SIZE": isv.SIZE,
    }
    floats = {
        "LOSS_SCALE": layout.loss_scale,
        "NORM_EPSILON": NORM_EPSILON,
        "NO_ERROR": NO_ERROR,
        "AS_IS": AS_IS,
        "SCALED_LIMIT": SCALED_LIMIT,
        "BEHAVIOUR_STEPS": BEHAVIOUR_STEPS,
        "LARGEST_LOG_RATIO": loss.LARGEST_LOG_RATIO,
        "LOWEST_TEMPERATURE": loss.LOWEST_TEMPERATURE,
        "ADAM_EPSILON": adam.EPSILON,
        "WIDEST_RANGE": controllers.WIDEST_RANGE,
        "RAREST_NOVELTY": controllers.RAREST_NOVELTY,
        "LEAST_VARIETY": signals.LEAST_VARIETY,
        "COLDEST": adam.COLDEST,
    }
    if convolutions := network.convolutions:
        integers |= {
            "IMAGE_HEIGHT": convolutions.height,
            "IMAGE_WIDTH": convolutions.width,
        }
        integers |= {"FIRST_STRIDE": convolutions.sizes[0][2], "STACK": page_format.stack}
        integers["ZERO_PADDED"] = int(page_format.zero_padded)
        floats["PIXEL_SCALE"] = convolutions.scale
    yield f"#define TRADING {int(page_format.trading)}"
    yield f"#define HAS_FRAMES {int(page_format.frame_pixels > 0)}"
    yield f"#define FLOAT_FRAMES {int(page_format.frame_dtype == 'float32')}"
    for moment, decay in (("FIRST", adam.FIRST_DECAY), ("SECOND", adam.SECOND_DECAY)):
        floats |= {
            f"{moment}_DECAY": decay,
            f"{moment}_SHARE": 1 - decay,
            f"LOG_{moment}_DECAY": math.log(decay),
        }
    yield from (f"constexpr int {name} = {number};" for name, number in integers.items())
    yield from (f"constexpr float {name} = {float(number)!r}f;" for name, number in floats.items())
    yield f"namespace at {{ enum : int {{ {', '.join(f'{slot.name} = {slot.index}' for slot in isv.SLOTS)} }}; }}"
    structs = {"Page": page_format.dtype, "Row": records.row(network.actions, len(network.choices)), **records.STRUCTS}
    yield from (struct(name, record) for name, record in structs.items())
    for name, table in (
        ("Layer LAYERS", layout.layers),
        ("Convolution CONVOLUTIONS", layout.convolutions),
        ("Dimension CHOICES", layout.dimensions),
    ):
        if rows := ", ".join(f"{{{', '.join(map(str, row))}}}" for row in table.tolist()):
            yield f"__device__ constexpr {name}[] = {{{rows}}};"


def struct(name: str, record: records.Record) -> str:
    members = " ".join(_member(field, record[field]) for field in record.names or ())
    return f"struct {name} {{ {members} }}; static_assert(sizeof({name}) == {record.itemsize});"


def _member(name: str, dtype: np.dtype[Any]) -> str:
    c_type = dtype.metadata["c_type"] if dtype.metadata else C_TYPES[dtype.base.name]
    if dtype.itemsize == 0:  # C has no empty arrays, and no loop reads this one
        return f"static constexpr {c_type} (*{name})[1] = nullptr;"
    return f"{c_type} {name}{''.join(f'[{size}]' for size in dtype.shape)};"
