"""Runs the manual's examples."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"


def blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def output_of(source, directory, ranks=None):
    (directory / "main.py").write_text(source)
    launcher = ["-m", "allfold", "run", "-n", str(ranks), "--label", "--", sys.executable] if ranks else []
    return subprocess.check_output([sys.executable, *launcher, "main.py"], cwd=directory, text=True, timeout=120)


def test_the_reference_s_examples_run_one_after_another(tmp_path):
    assert "the job's sum: 1.0" in output_of("\n".join(blocks((DOCS / "python.md").read_text())), tmp_path, ranks=2)


@pytest.mark.parametrize(
    ("title", "ranks", "expected"),
    [
        ("multiprocessing", None, "[6.0, 6.0, 6.0, 6.0]"),
        ("A notebook", None, "45\n285\n"),
        ("pandas", 2, "[0] {'Oslo': 1.5, 'Rome': 15.0}\n[0] [ 3. 10.]"),
    ],
)
def test_a_recipe(tmp_path, title, ranks, expected):
    section = (DOCS / "python-recipes.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    assert expected in output_of("\n".join(blocks(section)), tmp_path, ranks)
