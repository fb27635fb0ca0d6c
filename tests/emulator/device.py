"""A stand-in for the CuPy device that runs the kernels' own source on the CPU, through runtime.h."""

import ctypes
import hashlib
import os
import platform
import re
import shutil
import subprocess
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from distrib.learner.cuda.source import PRIMITIVES, read

_RUNTIME = Path(__file__).with_name("runtime.h").read_text()
_BUILDS = Path(__file__).parents[2] / "build" / "emulator"
_FLAGS = [
    "-std=c++17",
    "-O1",
    "-march=native",
    "-shared",
    "-fPIC",
    "-w",
    "-fno-strict-aliasing",
    "-fno-gnu-unique",
]
_FLAGS += ["-U_FORTIFY_SOURCE", "-fcf-protection=none", "-Wl,-Bsymbolic"]  # glibc's checks forbid fibers


@cache
def is_available():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64") or not shutil.which("g++"):
        return False
    return (
        subprocess.run(["g++", "-fsyntax-only", "-xc++", "-"], input=b"_Float16 x;", capture_output=True).returncode
        == 0
    )


@cache
def _library(source):
    launchers = [
        f'extern "C" int launch_{name}(int b, int t, int s, void** a, int* z)'
        f" {{ return emulator::launch({name}, b, t, s, a, z); }}"
        for name in re.findall(r"__global__[^;{]*?void (\w+)\(", source)
    ]
    text = "\n".join([source.replace(read(PRIMITIVES), _RUNTIME), *launchers])
    path = _BUILDS / f"{hashlib.sha256((text + platform.node()).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        _BUILDS.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", *_FLAGS, "-xc++", "-", "-o", partial], input=text.encode(), check=True)
        partial.rename(path)
    return ctypes.CDLL(path)


class EmulatedDevice:
    name = "an emulated GPU"
    can_overlap = True

    def __init__(self):
        self.launches = self.captures = 0
        self._recording = None
        self._is_overlapping = False
        self._before = defaultdict(frozenset)  # by lane: the launches of this capture that its next one must follow
        self.graphs = []  # for each capture, each launch's kernel and the numbers of the launches that it follows

    def free_bytes(self):
        return 10**9

    def allocate(self, size):
        memory = np.zeros(size + 256, np.uint8)
        return SimpleNamespace(address=-(-memory.ctypes.data // 256) * 256, owner=memory)

    def pinned(self, size):
        return np.zeros(size, np.uint8)

    def compile(self, source, options):
        def find(name):
            kernel = getattr(_library(source), f"launch_{name}")
            kernel.turns_taken = ctypes.c_int.in_dll(_library(source), "turns_taken")
            return kernel

        return find

    def launch(self, kernel, blocks, threads, arguments, shared=0, lane="main"):
        values = [np.array(argument) for argument in arguments]
        starts_early = self._is_overlapping

        def run():
            addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            sizes = (ctypes.c_int * (len(values) + 1))(*(value.nbytes for value in values), 0)
            kernel.turns_taken.value = 0
            wrong = kernel(blocks, threads, shared, addresses, sizes)
            assert not wrong, f"argument {wrong} of {kernel.__name__} has the wrong size"
            assert not starts_early or kernel.turns_taken.value == blocks * threads, f"{kernel.__name__} does not wait"

        self.launches += 1
        if self._recording is None:
            run()
        else:
            self.graphs[-1].append((kernel.__name__.removeprefix("launch_"), self._before[lane]))
            self._before[lane] |= {len(self._recording)}
            self._recording.append(run)

    @contextmanager
    def overlapping(self, is_wanted):
        self._is_overlapping = is_wanted and self.can_overlap
        yield
        self._is_overlapping = False

    def copy(self, to, source, size, lane="main"):
        assert self._recording is None
        ctypes.memmove(to, source, size)

    def copy_rows(self, to, source, size, stride, count):
        for row in range(count):
            self.copy(to + row * size, source + row * stride, size)

    def current(self):
        return nullcontext()

    def borrow(self, array, dtypes):
        array = np.from_dlpack(array)
        array = np.ascontiguousarray(array, array.dtype if array.dtype in dtypes else np.float64)
        return SimpleNamespace(address=array.ctypes.data, owner=array)

    def to_lend(self, shape, dtype):
        array = np.empty(shape, dtype)
        return SimpleNamespace(address=array.ctypes.data, owner=array)

    def mark(self, lane="main"):
        return SimpleNamespace(done=True, synchronize=lambda: None, follows=self._before[lane])

    def wait(self, lane, mark):
        self._before[lane] |= mark.follows

    def capture(self, enqueue):
        self.captures += 1
        self._recording = recording = []
        self._before.clear()
        self.graphs.append([])
        enqueue()
        assert len(self._before["main"]) == len(recording), "CUDA refuses a capture with a lane that is not joined"
        self._before.clear()
        self._recording = None
        return lambda: [run() for run in recording]
