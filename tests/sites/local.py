"""This machine."""

from contextlib import closing, contextmanager, suppress

import psutil

from tests.sites import Visit
from tests.support.user import User


@contextmanager
def visit(home):
    def queued():
        commands = {p: " ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])}
        return [
            p for p, command in commands.items() if f"{home}/" in command and "runner-" in command
        ]

    try:
        with closing(User(home)) as user:
            yield Visit("local", user, queued)
    finally:
        for element in queued():  # they outlive a driver that the test has killed
            with suppress(psutil.NoSuchProcess):
                element.terminate()
