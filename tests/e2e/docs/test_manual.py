"""The examples and links on every page.

A `console` block is run, and must print what it shows. A page's `sh` and `python` blocks are run in
order and must succeed, with three tasks, and with stand-ins for the cluster and the bucket. The
lines that cannot be run are listed in `tests.support.manual.NOT_RUN`.
"""

import json
import re
import shlex
import tomllib
from contextlib import ExitStack, closing

import click
import pytest

from swath.cli.main import swath as command_line
from swath.model.configuration import Configuration
from tests.support import manual
from tests.support.buckets import gcs_bucket
from tests.support.manual import NOT_RUN, PAGES, blocks
from tests.support.sites import CLUSTERS
from tests.support.standins.commands import programs_of
from tests.support.standins.lsf import Lsf
from tests.support.standins.pbs import Pbs
from tests.support.standins.torque import Torque

LINES = [line for page in PAGES for each in blocks(page, "sh") for line in manual.lines_of(each)]

# What "Looking at a run" looks at: tasks that failed for a cause that has since been mended.
FAILING = """
import os, swath

@swath.shell
def align(n: int):
    return '[ $n != 3 ] || [ -n "${MENDED-}" ]'

@swath.python
def summarise(n: int):
    assert n or "MENDED" in os.environ

@swath.shell(output="calls.vcf", publish="results")
def call():
    return "touch calls.vcf"

def main():
    return swath.Channel(range(4)) | align | summarise, call()
"""
BEFORE = {
    "looking": 2 * "swath run failing.py --name pipeline-51c2f0 || [ $? = 1 ]\n"
    + "export MENDED=1\n"
}


def each_of(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.stem)


def pages_with(language):
    return each_of(page for page in PAGES if blocks(page, language))


@pages_with("console")
def test_examples_print_what_they_show(user, page):
    manual.furnish(user, page)
    for lines in map(str.splitlines, blocks(page, "console")):
        script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
        shown = [line for line in lines if not line.startswith("$ ")]
        assert user.run("bash", "-ec", script).lines == shown


@pytest.fixture
def programs(home):
    """The folder of each stand-in's commands."""
    with ExitStack() as stack:
        folders = {}
        for name, dialect in {"pbs": Pbs, "torque": Torque, "lsf": Lsf}.items():
            (home / name).mkdir()
            scheduler = stack.enter_context(closing(dialect(home / name)))
            scheduler.history = True  # so that PBS can say how a job ended
            folders[name] = stack.enter_context(programs_of(scheduler, home / name))
        yield folders


@each_of(page for page in PAGES if manual.script_of(page) and not manual.needs_a_host(page))
def test_examples_run(user, home, programs, page):
    script = BEFORE.get(page.stem, "") + manual.script_of(page)
    script = re.sub(rf'(-on |on=")({"|".join(CLUSTERS)})\b', r"\1pbs", script)
    script = script.replace("job:12345", "job:101")  # the first that a stand-in is given
    for name in ("torque", "lsf"):
        script = re.sub(rf"swath .*--on {name} ", rf"PATH={programs[name]}:$PATH \g<0>", script)
    user.environment["PATH"] = f"{programs['pbs']}:{user.environment['PATH']}"
    manual.furnish(user, page)
    user.write("failing.py", FAILING)
    user.write("swath.toml", 'poll = "0.2s"')
    with gcs_bucket() as bucket:
        user.environment |= bucket.variables | {"XDG_CACHE_HOME": str(home / "cache")}
        manual.run(user, re.sub(r"\b(s3|gs)://[\w.-]+", bucket.url, script))
    if "python example.py" in script:  # where a failed task raises nothing
        for run in json.loads(user.swath("status", "--all", "--json").stdout):
            assert sum(run["tasks"].values()) == run["tasks"]["done"] + run["tasks"]["reused"] > 0


def test_every_exemption_is_needed():
    assert [each for each in NOT_RUN if not any(re.search(each, line) for line in LINES)] == []


def test_the_command_lines_that_are_not_run_parse():
    lines = [line for line in LINES if line.startswith("swath ") and not manual.is_run(line)]
    assert lines
    for line in lines:
        _, name, *words = shlex.split(line, comments=True)
        command_line.get_command(click.Context(command_line), name).make_context(name, words)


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
