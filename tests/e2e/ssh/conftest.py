import tempfile
from contextlib import closing
from pathlib import Path
from shlex import quote

import pytest

from tests.support import sshd
from tests.support.sites import cluster_variables
from tests.support.user import User


@pytest.fixture
def server(site):
    """A login node of the site's cluster, if the test is marked `on` one."""
    variables = cluster_variables(site.on) if site.on != "local" else {}
    exports = [f"export {name}={quote(value)}" for name, value in variables.items()]
    with sshd.serving() as server:
        # As at real sites, only a login shell finds the scheduler, and it is talkative.
        profile = [*exports, "export PLACE=cluster", "printf 'Welcome!'", "echo 'Quota: 3%' >&2"]
        (server.home / ".bash_profile").write_text("\n".join(profile))
        yield server


@pytest.fixture
def laptop(server):
    """Knows no scheduler, and has a folder that the cluster cannot read."""
    with tempfile.TemporaryDirectory(prefix="swath-test-") as home:
        variables = server.variables | {"XDG_CACHE_HOME": f"{home}/cache"}
        with closing(User(Path(home), variables=variables)) as user:
            yield user
