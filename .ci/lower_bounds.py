"""Prints the dependencies, and those of the extras that need no GPU, each pinned to its stated lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [line for name in ("atari", "market", "tensorboard") for line in project["optional-dependencies"][name]]
for requirement in project["dependencies"] + extras:
    print(requirement.replace(">=", "=="))
