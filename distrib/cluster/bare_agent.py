"""Runs Ray's dashboard agent, whose script and arguments follow, as in Ray's minimal install: with no module.

A raylet waits for its agent, and ends if that does. The modules serve only the dashboard, which a private Ray lacks.
Loading them takes longer than starting a worker, and one of them would then poll every process.
"""

import runpy
import sys

if __name__ == "__main__":
    import ray.dashboard.modules

    ray.dashboard.modules.__path__ = []
    sys.modules["ray.dashboard.optional_deps"] = None  # type: ignore[assignment]  # which makes its import fail
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
