"""The examples that name a host. See tests/e2e/docs/test_manual.py for the others."""

import re

import pytest

from tests.support import manual


@pytest.mark.on("slurm")
@pytest.mark.parametrize(
    "page", list(filter(manual.needs_a_host, manual.PAGES)), ids=lambda p: p.stem
)
def test_examples_run(server, laptop, page):
    manual.furnish(laptop, page)
    server.run("sh", "-c", "mkdir -p project/data; cd project/data; touch a.csv b.csv c.csv")
    manual.run(laptop, re.sub(r"--host [^\s:]+", f"--host {server.host}", manual.script_of(page)))
