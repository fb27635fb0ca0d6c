"""Prints the dependencies, and those of the extras that add a feature with no GPU, each pinned to its lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
names = "atari", "market", "tensorboard", "video"
extras = [line for name in names for line in project["optional-dependencies"][name]]
for requirement in project["dependencies"] + extras:
    print(requirement.replace(">=", "=="))
