"""This machine."""

from contextlib import closing, contextmanager, suppress

import psutil

from tests.support.sites import Visit
from tests.support.user import User


@contextmanager
def visit(home):
    def is_job(process):
        command = " ".join(process.info["cmdline"] or [])
        if (
            "swath.backends.local.detached" in command
        ):  # a detached array, which may not have started
            return f"{process.info['cwd']}/".startswith(f"{home}/")
        return f"{home}/" in command and "runner-" in command

    def queued():
        return list(filter(is_job, psutil.process_iter(["cmdline", "cwd"])))

    try:
        with closing(User(home)) as user:
            yield Visit("local", user, queued)
    finally:
        for element in queued():  # they outlive a driver that the test has killed
            with suppress(psutil.NoSuchProcess):
                element.terminate()
