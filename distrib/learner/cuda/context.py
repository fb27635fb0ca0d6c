"""Starting NVIDIA's driver while CuPy is being imported, since each takes a good part of a second."""

import ctypes
import sys
import threading
from contextlib import suppress


def begin_context() -> None:
    """Returns at once. Whatever goes wrong here, CuPy meets again and reports."""
    if "cupy" not in sys.modules:
        threading.Thread(target=_make_context, name="distrib-cuda").start()


def _make_context() -> None:
    with suppress(OSError):
        driver, count, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
        # Among several GPUs, the caller's process may have chosen another than the first.
        if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value == 1:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
