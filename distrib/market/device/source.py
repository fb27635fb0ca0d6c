"""The structs that the market's kernels share with the host, and the text that NVRTC compiles."""

import numpy as np

from distrib.actors.gpu.source import choosing
from distrib.learner.backend import Shapes
from distrib.learner.cuda import source as learner
from distrib.learner.cuda.layout import Layout
from distrib.learner.cuda.records import pointer, record
from distrib.market.accounts import ACCOUNT_FEATURES, DUST
from distrib.market.tape import BUY, NO_BOOK, SELL
from distrib.model import gates

TAPE_ARRAYS = {
    **dict.fromkeys(("mids", "next_mids", "marks", "prices", "sizes"), np.float64),
    **dict.fromkeys(("fill_books", "close_books"), np.int64),
    "features": np.float32,
    "labels": np.uint8,
}
TAPE = record(
    **{name: pointer(learner.C_TYPES[np.dtype(it).name]) for name, it in TAPE_ARRAYS.items()}, decisions=np.int64
)
TERMS = record(
    **dict.fromkeys(("lot_size", "multiplier", "fee_bps", "fee_per_lot"), np.float64), episode_steps=np.int64
)
ACCOUNT = record(
    **dict.fromkeys(("position", "entry_price", "cash", "fees", "equity", "unrealised", "best", "worst"), np.float64),
    rewarded=np.float64,  # the sum of the episode's rewards
    discounted=np.float64,  # this and the next are as in actors/tally.py
    early=np.float64,
    early_steps=np.float64,
    **dict.fromkeys(("age", "since_fill", "decision", "steps_left", "length", "rewarded_steps"), np.int64),
)
# Of one row: the episode's return, and its length if it ends there, or else 0, or -1 if the row is no step.
ENDING = record(total=np.float32, length=np.int32)


def source(shapes: Shapes, layout: Layout, levels: int) -> str:
    """The text of the market's kernels, where `shapes.batch` is the number of environments."""
    integers = {"LEVELS": levels, "NO_BOOK": NO_BOOK, "BUY": BUY, "SELL": SELL}
    for name, bins in (("RISES", gates.RISES), ("FALLS", gates.FALLS)):
        integers[name] = sum(1 << int(place) for place in np.flatnonzero(bins))
    structs = {"Tape": TAPE, "Terms": TERMS, "Account": ACCOUNT, "Ending": ENDING}
    own = [
        *(f"constexpr int {name} = {number};" for name, number in integers.items()),
        f"constexpr double DUST = {DUST};",
        f"namespace feature {{ enum : int {{ {', '.join(ACCOUNT_FEATURES)}, COUNT }}; }}",
        *(learner.struct(name, members) for name, members in structs.items()),
        learner.read("gates.cuh", __package__),
    ]
    return "\n".join([choosing(shapes, layout, own), learner.read("simulator.cu", __package__)])
