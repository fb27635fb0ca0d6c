import os
from functools import cache

import pytest

from distrib.cluster import in_process
from distrib.cluster.connection import connected
from distrib.errors import DistribError
from distrib.learner import devices
from distrib.learner.cpu.update import CpuBackend
from distrib.learner.cuda.update import CudaBackend
from distrib.run import evaluations
from tests.emulator import device as emulator

GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@cache
def has_gpu():
    try:
        devices.cuda()
    except DistribError:
        return False
    return True


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of tests' names. An archive's hold the time, and parallel workers must collect the same names."""
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in os.environ:
        if (name.upper().startswith("DISTRIB_") and name != "DISTRIB_VECTORS") or name == "RAY_ADDRESS":
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _brief_last_evaluations(monkeypatch):
    """A policy that is no better than random play would take all the time allowed, after its `eval_episodes`."""
    monkeypatch.setattr(evaluations, "_LEAST_SECONDS", 0.2)


def _device(kind):
    if kind == "numpy":
        return None
    if kind == "gpu":
        from distrib.learner.cuda.device import Device

        return Device()
    if not emulator.is_available():
        pytest.skip("emulating the kernels needs g++ 12 or later on x86-64 Linux")
    return emulator.EmulatedDevice()


@pytest.fixture(params=["emulated", GPU])
def device(request):
    """Something that runs the kernels."""
    return _device(request.param)


@pytest.fixture
def gpu_runs(device, monkeypatch):
    """Lets runs in this process find a GPU, which may be the emulated one."""
    if isinstance(device, emulator.EmulatedDevice):
        for module in (devices, in_process):
            monkeypatch.setattr(module, "cuda_device", lambda is_urgent=False: emulator.EmulatedDevice())


@pytest.fixture(params=["numpy", "emulated", GPU])
def device_or_none(request):
    return _device(request.param)


@pytest.fixture
def make_backend(device_or_none):
    if device_or_none is None:
        return lambda shapes, state, seed=0: CpuBackend(shapes, state, seed)
    return lambda shapes, state, seed=0: CudaBackend(shapes, state, seed, device_or_none)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device_name(request):
    return request.param


@pytest.fixture(scope="session")
def ray_cluster():
    with connected():
        yield
