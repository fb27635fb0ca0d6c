"""Watching a run from a real Jupyter kernel, a real TensorBoard, a terminal and a pipe."""

import json
import os
import pty
import re
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress

import nbclient
import nbformat
import pytest

import distrib
from tests import processes
from tests.api.shop import SHOP, train
from tests.marks import soak

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
FIRST_CELL = """
import distrib, pandas
from tests.api.shop import Shop
from tests.local_run import SMALL
class Mine(Shop):
    pass
"""


@pytest.mark.slow
def test_a_notebook_gets_one_bar_for_each_run_and_no_escape_codes(tmp_path):
    ways = "actors=0", "actors=1", "actors=0, seeds=2", "actors=1, seeds=2"
    training = [f"run = distrib.train(Mine, steps=3000, {way}, **SMALL)" for way in ways]
    afterwards = [
        "distrib.evaluate(run.seeds[0], Mine).mean_return",
        "int(pandas.DataFrame(distrib.history(run.seeds[1]).episodes)['length'].max())",
    ]
    cells = [nbformat.v4.new_code_cell(source) for source in (FIRST_CELL, *training, *afterwards)]
    updates = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, cell, cell_index):
            if message["msg_type"] == "update_display_data":
                updates.append(cell_index)
            return super().process_message(message, cell, cell_index)

    notebook = nbformat.v4.new_notebook(cells=cells)
    variables = processes.environment(IPYTHONDIR=str(tmp_path), JUPYTER_RUNTIME_DIR=str(tmp_path))
    Client(notebook, timeout=300).execute(cwd=tmp_path, env=variables)
    for index, total in enumerate((3000, 3000, 6000, 6000), start=1):
        outputs = notebook.cells[index].outputs
        (bar,) = (output.data["text/html"] for output in outputs if output.output_type == "display_data")
        text = "".join(output.get("text", "") for output in outputs)
        assert f'<progress value="{total}" max="{total}"' in bar
        assert "eval 5 ± 0" in bar
        assert updates.count(index) > 5
        assert "Evaluation return: 5 ± 0" in text
        assert not re.search("[\x1b\r]|steps/s", text)
    assert [cell.outputs[0].data["text/plain"] for cell in notebook.cells[-2:]] == ["5.0", "5"]


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["true", soak("false")], ids=["data server", "python"])
def test_a_running_tensorboard_sees_each_evaluation_while_the_run_goes_on_and_after_a_resume(tmp_path, reader):
    port, seen = processes.free_port(), []
    address = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=run/tensorboard&tag="

    def points(tag):
        assert server.poll() is None, (tmp_path / "log").read_text()
        with suppress(urllib.error.URLError), OPENER.open(address + tag, timeout=30) as answer:
            return {step: value for _, step, value in json.load(answer)}
        return {}

    def wait_until_shown(progress):
        if progress.evaluation:
            processes.wait_for(lambda: progress.steps in points("evaluation/mean_return"), pause=0.2)
            seen.append(progress.steps)

    options = "--host", "127.0.0.1", "--port", str(port), "--reload_interval", "1", "--load_fast", reader
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", tmp_path, *options]
    with processes.started(command, tmp_path / "log") as server:
        run = train(SHOP, tmp_path / "run", steps=1000, eval_every=500, tensorboard=True, callback=wait_until_shown)
        distrib.report(run, tensorboard=True)
        distrib.resume(run, steps=2000, callback=wait_until_shown)
        history = distrib.history(run)
        assert seen == history.evaluations["steps"].tolist()
        assert len(seen) == 4
        logged = dict(zip(seen, history.evaluations["mean_return"].tolist(), strict=True))
        assert points("evaluation/mean_return") == pytest.approx(logged)
        assert points("info/till/sold")[2000] == pytest.approx(history.metrics["info/till/sold"][-1])


def shown_on_a_terminal(command):
    ours, theirs = pty.openpty()
    variables = processes.environment(TERM="xterm", COLUMNS="120", LINES="40")
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=variables) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # which is how a terminal ends
            while more := terminal.read(1 << 16):
                shown += more
    assert process.returncode == 0, shown
    return shown.decode()


@pytest.mark.parametrize(("seeds", "total"), [((), "3,000"), (("--seeds", 2), "6,000")])
@pytest.mark.parametrize("on_a_terminal", [False, True])
def test_progress_leads_with_the_steps_and_the_returns(tmp_path, on_a_terminal, seeds, total):
    arguments = "train", SHOP, "--steps", 3000, "--actors", 0, "--out", tmp_path, *seeds, *processes.QUICK
    if on_a_terminal:
        shown = shown_on_a_terminal(processes.command(*arguments))
    else:
        shown = processes.distrib(*arguments).stderr
    assert re.search(rf"steps {total}/{total}  return [\d.]+ ± [\d.]+  length 5  eval 5 ± 0  is_success", shown)
    assert ("gamma=" in shown) == (not seeds)
    assert ("\x1b[1A" in shown) == ("\x1b" in shown) == on_a_terminal  # the panel is drawn again in its place
    assert shown.rstrip().splitlines()[-1].startswith("The results are in")
