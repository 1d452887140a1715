"""The examples of the manual run, and print what it says."""

import doctest
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


def output_of(command):
    arguments = shlex.split(command.partition("zombi-jax ")[2])
    result = subprocess.run([sys.executable, "-m", "zombi_jax", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, run):
    text, names = page.read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            names = test.globs
        elif language == "console":
            command, _, expected = block.partition("\n")
            done, said = run("", *shlex.split(command.partition("zombi-jax ")[2]))
            assert done and doctest.OutputChecker().check_output(expected, said, FLAGS), said
    for link in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_first_command_of_the_readme():
    command = re.search(r".*bin/zombi-jax .*", PAGES[0].read_text(encoding="utf-8"))[0]
    assert output_of(command).startswith("1,000,000 species trees, seed 1")


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_an_example(script, capsys):
    runpy.run_path(str(script))
    assert capsys.readouterr().out
