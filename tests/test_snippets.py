"""Runs the snippets of the manual in order, as a reader would, but with short runs in one process."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress

import pytest

from tests import processes
from tests.marks import soak

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
SHORT = {
    "DISTRIB_ACTORS": "0",
    "DISTRIB_EVAL_EVERY": "0",
    "DISTRIB_STEPS": "1000",
    "DISTRIB_LEARNING_STARTS": "500",
    "DISTRIB_REPLAY_RATIO": "4",
}
SHELL = """
import shlex, subprocess, sys
def shell(line):
    subprocess.run([sys.executable, "-m", *shlex.split(line, comments=True)], check=True)
"""


def text_of(page):
    return (processes.ROOT / "docs" / page).read_text(encoding="utf-8")


def follow(text, folder, before="", after="", **variables):
    """Saves each snippet that begins with a file's name, runs the others and the commands, and gives their output."""
    script = [SHELL, before]
    for language, snippet in re.findall(r"(?s)```(python|bash)\n(.*?)```", text):
        if language == "bash":
            script += [f"shell({line!r})" for line in snippet.splitlines() if line.startswith("distrib ")]
        elif named := re.match(r"# (\w+\.py)\n", snippet):
            (folder / named[1]).write_text(snippet)
        else:
            script.append(snippet)
    command = [sys.executable, "-c", "\n".join([*script, after])]
    done = subprocess.run(command, cwd=folder, env=processes.environment(**variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout


def test_working_in_python(tmp_path):
    follow(re.sub(r"(steps=\d+)_000", r"\g<1>0", text_of("library.md")), tmp_path, **SHORT)
    assert (tmp_path / "cartpole.gif").exists()
    assert (tmp_path / "runs" / "comparison.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "least"), [("8000", 0), soak("50k", 190)])
def test_the_tutorial_ends_with_a_served_policy_that_earns(tmp_path, steps, least):
    """Random play earns about -140, and the best policy 253."""
    text, port = text_of("tutorial.md"), processes.free_port()
    output = follow(text.replace("--steps 50k", f"--steps {steps}"), tmp_path, DISTRIB_ACTORS="0")
    assert int(re.search(r"Agent: (-?\d+) cents a day. Rule: 128\.", output)[1]) > least
    address, answer = re.search(r"\$ curl '(.*)'\n(.*)", text).groups()

    def ask():
        assert server.poll() is None, (tmp_path / "log").read_text()
        with suppress(urllib.error.URLError), OPENER.open(address.replace(":8000", f":{port}"), timeout=30) as reply:
            return json.load(reply)

    serve = ["env", "-C", tmp_path, sys.executable, "-m", "uvicorn", "service:app", "--port", str(port)]
    with processes.started(serve, tmp_path / "log") as server:
        assert processes.wait_for(ask) == json.loads(answer)


def test_a_market_from_python_and_live(tmp_path):
    text = text_of("market.md")
    feed = """
levels = [(10_000 + step // 7 % 5, 1 + step % 9) for step in range(600)]
feed = [(10**18 + 10**8 * step, [(price, size)], [(price + 1, 10 - size)]) for step, (price, size) in enumerate(levels)]
orders = []
def send_order(lots):
    orders.append(lots)
    return 10_002.5
"""
    sections = re.findall(r"(?s)#+ (?:From Python|Trading live)\n.*?(?=\n#+ [A-Z])", text)
    shortened = "".join(sections).replace('synth("books.parquet")', 'synth("books.parquet", rows=4000)')
    after = "assert orders and sum(orders) == position"
    assert re.search(r"(?m)^(no edge|edge|too little data)$", follow(shortened, tmp_path, feed, after, **SHORT))


def test_the_readmes_python_trains_and_acts(tmp_path):
    (snippet,) = re.findall(r"(?s)```python\n.*?```", text_of("../README.md"))
    follow(snippet, tmp_path, after="assert action in (0, 1) and len(episodes['return'])", **SHORT)
