"""Compiles every kernel with NVRTC, for each architecture and at several shapes. It needs no GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import nvrtc

from distrib.actors.gpu import source as actor
from distrib.learner.backend import Shapes
from distrib.learner.cuda.layout import Layout
from distrib.learner.cuda.source import OPTIONS, source
from distrib.market.device import source as market
from distrib.model.convolution import Convolutions
from distrib.model.network import Network
from distrib.replay.pages import PageFormat

ARCHITECTURES = ("sm_80", "sm_90")
ADDED_BY_CUPY = ("--device-as-default-execution-space", "-ftz=true")
GRID, PICTURE = Convolutions.suiting(7, 10, 10, 1), Convolutions.suiting(4, 84, 84, 255)
CASES = (  # network, page format, batch
    (Network(64, (256, 256), 11, 21), PageFormat(16, 64, "float32", 11), 4096),
    (Network(3, (50,), 2, 2), PageFormat(16, 3, "float32", 2), 1),
    (Network(500, (128, 96, 64), 40, 101, 7), PageFormat(16, 500, "uint8", 40, trading=True), 1000),
    (
        Network(9, (256,), 45, 51, 0, None, (7, 35, 3), (True, False, True)),
        PageFormat(16, 9, "float32", 45, dimensions=3),
        256,
    ),
    (Network(703, (128,), 6, 51, 0, GRID), PageFormat(16, 3, "float32", 6, 700, "float32"), 128),
    (Network(PICTURE.pixels, (512,), 6, 51, 0, PICTURE), PageFormat(16, 0, "uint8", 6, 84 * 84, "uint8", 4), 128),
)


def sources():
    for network, page_format, batch in CASES:
        shapes = Shapes(network, page_format, batch, 64, 4)
        yield f"the learner, with {network.inputs} inputs at batch {batch}", source(shapes, Layout(shapes))
    for network, page_format, envs in CASES[3::2]:
        shapes = Shapes(network, page_format, envs, 0, 0)
        yield f"the actor, with {network.inputs} inputs", actor.source(shapes, Layout(shapes))
    shapes = Shapes(Network(40, (128, 128), 11, 51, 7), PageFormat(16, 40, "float32", 11, trading=True), 4096, 0, 0)
    yield "the market's actor", market.source(shapes, Layout(shapes), levels=10)


def compiles(name, text, architecture):
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", 0, [], [])
    options = [option.encode() for option in (*OPTIONS, *ADDED_BY_CUPY, f"-arch={architecture}", *sys.argv[1:])]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    worked = status == nvrtc.nvrtcResult.NVRTC_SUCCESS
    print(f"{'ok' if worked else 'FAILED'} {architecture} {name}\n{log.decode().strip(chr(0) + ' ')}", end="")
    return worked


if __name__ == "__main__":
    print("NVRTC", *nvrtc.nvrtcVersion()[1:])
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(compiles, *case, architecture) for case in sources() for architecture in ARCHITECTURES]
    sys.exit(not all(job.result() for job in jobs))
