"""The examples and links on every page.

A `console` block is run, and must print what it shows. The other examples name programs and
clusters that are not here, so they are parsed as swath would parse them.
"""

import ast
import re
import shlex
import tomllib
from itertools import takewhile
from pathlib import Path

import click
import pytest

import swath
from swath.cli.main import swath as command_line
from swath.model.configuration import Configuration

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(*languages):
    chosen = [page for page in PAGES if any(blocks(page, each) for each in languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.stem)


@pages_with("console")
def test_examples_print_what_they_show(user, page):
    for name, code in re.findall(r"as `(\w+\.py)`:\s+```python\n(.*?)```", page.read_text(), re.S):
        user.write(name, code)
    define = f'swath() {{ {shlex.quote(user.python)} -m swath "$@"; }}'
    for lines in map(str.splitlines, blocks(page, "console")):
        script = "\n".join([define, *(line[2:] for line in lines if line.startswith("$ "))])
        shown = [line for line in lines if not line.startswith("$ ")]
        assert user.run("bash", "-ec", script).lines == shown


@pages_with("sh")
def test_command_lines_parse(page):
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    for line in re.findall(r"(?:^|\| |\$\()swath (\w.*)", script, re.MULTILINE):
        tokens = shlex.shlex(line, posix=True, punctuation_chars=True)
        tokens.whitespace_split = True
        name, *words = takewhile(lambda word: word not in ("<", ">", "|", ")", "&&", ";"), tokens)
        command = command_line.get_command(click.Context(command_line), name)
        assert command, name
        command.make_context(name, words)


@pages_with("python")
def test_python_examples_use_names_that_exist(page):
    for node in ast.walk(ast.parse("".join(blocks(page, "python")))):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "swath":
            assert node.attr in swath.__all__


@pages_with("toml")
def test_settings_files_are_accepted(page):
    for block in blocks(page, "toml"):
        if "project" not in (document := tomllib.loads(block)):  # that is a package's own file
            assert Configuration.from_documents([(page.name, document)], None)


def test_every_link_leads_somewhere_and_every_page_is_linked():
    linked = set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name}: {path}"
            linked.add(target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
    assert set(PAGES[1:]) <= linked
