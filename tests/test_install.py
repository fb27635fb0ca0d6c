"""The package as users get it, away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.marks import soak
from tests.processes import QUICK, ROOT, environment, summary

needs_git = pytest.mark.skipif(not shutil.which("git") or not (ROOT / ".git").exists(), reason="needs a git checkout")
pytestmark = [pytest.mark.slow, needs_git]


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-index", "--no-build-isolation"],
        check=True,
    )


def installed(tmp_path, source):
    """The folder of a copy of what is committed."""
    site, requirement = tmp_path / "site", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip("wheel", requirement, "--wheel-dir", tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    pip("install", requirement, "--target", site)
    return site


@pytest.mark.parametrize("source", [soak("wheel"), "git"])
def test_an_installed_copy_holds_its_kernels_and_trains(tmp_path, source):
    site = installed(tmp_path, source)
    committed = subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD", "distrib"], cwd=ROOT, text=True
    ).split()
    assert any(name.endswith(".cu") for name in committed)
    assert [name for name in committed if not (site / name).is_file()] == []

    def run(*arguments):
        return subprocess.check_output(
            [sys.executable, *map(str, arguments)], cwd=tmp_path, text=True, env=environment(PYTHONPATH=str(site))
        )

    assert run("-c", "import distrib; print(distrib.__file__)").startswith(str(site))
    run(site / "bin" / "distrib", "train", "CartPole-v1", "--steps", 6000, "--actors", 0, "--out", "run", *QUICK)
    assert summary(tmp_path / "run")["best_eval_return"] > 60  # a random player gets 22
