"""Starting a Ray of our own that stays on loopback.

Left alone, a Ray head listens on every interface, and asks three cloud metadata services who hosts it. The first has a
switch. The second has none: Ray's dashboard process does it even when the dashboard is off. So that process is not
started, which also saves two seconds. A test watches every connection.

A name that a later Ray lacks is passed over. Each patch either only saves time, or has a public way behind it.
"""

import logging
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from distrib.cluster.patching import do_nothing, patch
from distrib.cluster.quick_start import shorten_start

# Ray reads its token once in a process, so every private cluster of this one gets the same.
_TOKEN = secrets.token_hex(32)
_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the switch for loopback, on any system
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # which Ray otherwise warns of
    # Without these two, the run would wait for an idle worker on every core, however few it needs.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # at Ray's own 15, a run crawls beside any other busy program
}
_READ_ON_IMPORT = {  # Ray's constants for the first two variables, and their values without those
    "ENABLE_RAY_CLUSTER": sys.platform not in ("win32", "darwin"),
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": True,
}


@contextmanager
def private_ray(folder: Path) -> Iterator[None]:
    """Ray keeps all its files in `folder`."""
    variables, is_first_import = dict(_VARIABLES), "ray" not in sys.modules
    variables["PYTHONBREAKPOINT"] = os.environ.get("PYTHONBREAKPOINT", "")  # Ray sets it, and so it is put back
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        variables["RAY_AUTH_TOKEN"] = _TOKEN  # or Ray would write one to the home folder
    with ExitStack() as running:
        running.enter_context(_environment(variables))
        import ray

        for name, usual in _READ_ON_IMPORT.items():
            if is_first_import:  # so that the user's own `ray.init` later finds Ray as it would have been
                patch(ExitStack(), "_private.ray_constants", name, usual)
            patch(running, "_private.ray_constants", name, False)
        running.callback(ray.shutdown)
        with ExitStack() as starting:
            shorten_start(starting, running)
            options = _prepare_start(starting, folder)
            ray.init("local", include_dashboard=False, logging_level=logging.ERROR, _temp_dir=str(folder), **options)
        yield


def _prepare_start(starting: ExitStack, folder: Path) -> dict[str, Any]:
    """Gives further arguments of `ray.init`."""
    starting.enter_context(_environment({"PYTHONPATH": os.pathsep.join(str(Path(it).resolve()) for it in sys.path)}))
    # An agent that does run is that of Ray's minimal install, which serves nothing.
    patch(starting, "_private.utils", "get_dashboard_dependency_error", ImportError)
    # `timeout` signals our whole process group, and Ray must outlast that until the run is saved.
    if os.name == "posix":
        patch(starting, "_private.services", "ConsolePopen", partial(subprocess.Popen, process_group=0))
    if patch(starting, "_private.node", "Node.start_api_server", do_nothing):
        return {}
    # The dashboard's process will run. It asks no metadata service if the home folder has a cluster's configuration.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    starting.enter_context(_environment({"HOME": str(folder)}))
    return {"runtime_env": {"env_vars": {"HOME": home}}}


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
