"""This machine."""

from contextlib import closing, contextmanager

import psutil

from tests.sites import Visit
from tests.support.user import User


@contextmanager
def visit(home):
    def queued():
        commands = (" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]))
        return [command for command in commands if f"{home}/" in command and "runner-" in command]

    with closing(User(home)) as user:
        yield Visit("local", user, queued)
