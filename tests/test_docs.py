import re
import subprocess
import sys

from docs.generate import pages
from tests.processes import ROOT, environment


def test_the_generated_tables_are_up_to_date():
    """If not, run: python -m docs.generate"""
    for path, text in pages().items():
        assert "<!-- generated -->\n|" in text
        assert path.read_text(encoding="utf-8") == text


def test_every_link_leads_to_a_file():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_snippets_on_working_in_python_run_in_order(tmp_path):
    page = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"(?s)```python\n(.*?)```", page))
    shortened = re.sub(r"(steps=\d+)_000", r"\g<1>0", script)
    variables = environment(DISTRIB_ACTORS="0", DISTRIB_EVAL_EVERY="0")
    done = subprocess.run(
        [sys.executable, "-c", shortened], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "cartpole.gif").exists()
    assert (tmp_path / "runs" / "comparison.html").exists()
