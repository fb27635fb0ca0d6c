"""Checks of what a caller gives the Python interface, so that a mistake gets a message before any work begins."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from distrib.errors import DistribError, suggestion
from distrib.run.callback import Callback
from distrib.settings import Kind, Settings, resolve
from distrib.storage.summary import Summary

File = str | os.PathLike[str]
Run = File | Summary  # a run's folder, or what `train` returned
Arguments = Mapping[str, Any] | None

_STABLE_BASELINES_NAMES = {
    "total_timesteps": "steps",
    "batch_size": "batch",
    "buffer_size": "capacity",
    "net_arch": "hidden",
    "policy_kwargs": "hidden",
    "eval_freq": "eval_every",
    "n_eval_episodes": "eval_episodes",
    "tensorboard_log": "tensorboard",
    "verbose": "quiet",
    "progress_bar": "quiet",
}


def check_keywords(names: Iterable[str], function: Callable[..., object]) -> None:
    """Names the cure for another library's keyword, or a misspelt one of `function`. The rest are taken as settings."""
    own = [it.name for it in inspect.signature(function).parameters.values() if it.kind is it.KEYWORD_ONLY]
    for name in names:
        if name in _STABLE_BASELINES_NAMES:
            raise DistribError(f"Unknown setting '{name}'. Its counterpart here is '{_STABLE_BASELINES_NAMES[name]}'.")
        if name not in Settings.model_fields and (hint := suggestion(name, own, 0.9)):
            raise DistribError(f"Unknown keyword '{name}'.{hint}")


def settings(base: Settings | File | None, changes: Mapping[str, Any], of_kind: type[Kind]) -> Kind:
    """Settings in which `changes` win over `base`, which may be a TOML file."""
    if isinstance(base, Settings):
        return resolve({**base.model_dump(exclude_unset=True), **changes}, None, of_kind)
    if base is not None and not (isinstance(base, str | os.PathLike) and Path(base).suffix.lower() == ".toml"):
        raise DistribError(
            f"The second argument is a distrib.Settings or the name of a .toml file, not {kind(base)}. "
            "Settings can also be keywords, as in train(env, steps=50_000)."
        )
    return resolve(changes, None if base is None else Path(base).expanduser(), of_kind)


def run(folder: Run) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise DistribError(f"Give a run's folder, or the summary that `train` returned, not {kind(folder)}.")
    return Path(folder).expanduser()


def file_to_write(path: File, keyword: str) -> Path:
    from distrib.storage.folder import lasting

    if not isinstance(path, str | os.PathLike):
        raise DistribError(f"'{keyword}' is the name of a file to write, not {kind(path)}.")
    return lasting(Path(path))


def check_callback(callback: Callback | None) -> None:
    """Refuses now what would otherwise fail, or do nothing, once the run is under way."""
    if callback is None:
        return
    problem = "The callback must be a plain function of one argument, a distrib.Progress"
    if not callable(callback):
        raise DistribError(f"{problem}, not {kind(callback)}.")
    if inspect.iscoroutinefunction(callback) or inspect.isgeneratorfunction(callback):
        raise DistribError(f"{problem}. Calling one with `async` or `yield` would not run it.")
    try:
        inspect.signature(callback).bind(None)
    except ValueError:  # compiled code need not have a signature
        return
    except TypeError as error:
        raise DistribError(f"{problem}: {error}.") from None


def check_arguments(*several: Arguments) -> None:
    for arguments in several:
        if arguments is not None and not isinstance(arguments, Mapping):
            raise DistribError(f"An environment's arguments are a dict, as in {{'size': 5}}, not {kind(arguments)}.")


def kind(value: object) -> str:
    return f"a value of type {type(value).__name__}"
