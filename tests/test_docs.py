"""The docs' examples run, their excerpts are the source's own lines, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import gpt2np
from tests.tiny import cli, python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_true_to_the_code(gpt2, page, tmp_path, monkeypatch):
    text, names = page.read_text("utf-8"), {}
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpt2np, "load", lambda *_: gpt2, raising=False)
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if excerpt := re.match(r"# (gpt2np/\S+\.py)\n", code):
            source = {line.strip() for line in (ROOT / excerpt[1]).read_text().splitlines()}
            assert {line.strip() for line in code[excerpt.end() :].splitlines()} - {"..."} - source == set()
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for command in re.findall(r"^gpt2np (.*)", code.replace("\\\n", ""), re.MULTILINE):
                assert cli(*shlex.split(command, comments=True)).exit_code == 0, command
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_every_public_name_is_documented():
    text = (ROOT / "docs/python.md").read_text("utf-8")
    assert [
        name for name in gpt2np.__all__ if not re.search(rf"\b{name}\b", text) or not getattr(gpt2np, name)
    ] == []


def test_the_study_script_runs(tmp_path):
    done = python(ROOT / "experiments/run_study.py", "--smoke", "--out", tmp_path)
    assert (done.returncode, "31 scored passes" in done.stdout) == (0, True)
