"""This module runs the one tiny job of `swath doctor --on`, in the way that every task goes."""

import os
import sys
from shlex import quote
from typing import Any

from swath.api.session import OneTask, Work, interrupt_on_ctrl_c, open_driver, open_site
from swath.formats import spec
from swath.formats.log import Stream
from swath.formats.manifest import Kind
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, say
from swath.model.policy import Policy
from swath.model.rules import resources_by_attempt
from swath.model.tasks import ProcessInfo, Task

_NO_SECOND_TRY = Policy(most_failed_starts=1, most_losses=0)
_QUESTIONS = """
echo "host=$(uname -n)"
python={chosen}
command -v "$python" >/dev/null || python=python3
echo "python=$(command -v "$python")"
echo "python_version=$("$python" -c 'import platform; print(platform.python_version())')"
if {own} -c 'import swath, sys; sys.exit(sys.version_info[:2] != {version})' 2>/dev/null
then echo python_tasks=1; fi
echo written > trial
above=$(cd ../.. && pwd)
echo "scratch=${{above%/swath-$UID-"$(uname -n)"}}"
echo "scratch_free=$(df -Pk . | awk 'END {{ print $(NF - 2) }}')"
"""


def try_a_job(configuration: Configuration) -> dict[str, Any]:
    """Return what a node says of itself, or else the problem."""
    try:
        answers = _run(configuration)
    except SwathError as error:
        return {"ok": False, "problem": str(error)}
    free = answers.get("scratch_free", "")
    return {
        "ok": True,
        **{name: answers.get(name) for name in ("host", "python", "python_version", "scratch")},
        "scratch_free_bytes": int(free) * 1024 if free.isdigit() else None,
        "python_tasks": "python_tasks" in answers,
    }


def _run(configuration: Configuration) -> dict[str, str]:
    site = open_site(configuration, policy=_NO_SECOND_TRY)
    settings = site.settings.replace(retries=0, check=None, pack=1, checkpoint=False)
    chosen = site.chosen_python() or sys.executable
    script = _QUESTIONS.format(
        chosen=quote(chosen),
        own=quote(sys.executable) if site.nodes_have_our_python else '"$python"',
        version=sys.version_info[:2],
    )
    process = ProcessInfo("doctor", settings, Kind.SCRIPT, in_scratch=True)
    encoded = spec.encode(spec.Spec(b"doctor", os.fsencode(script)))
    source = OneTask(Task(process, 0, encoded, resources_by_attempt(settings, configuration.rules)))
    say(f"trying one small job on {settings.on}. It waits in the queue like any other.")
    with open_driver(site, source, Work("doctor", "doctor", b"doctor")) as driver:
        with interrupt_on_ctrl_c(driver):
            driver.run()
        if not source.outcome:
            raise KeyboardInterrupt
        result = source.outcome.result
        stream = Stream.STDERR if result.cause else Stream.STDOUT
        text = b"".join(driver.read(result.output, stream)).decode(errors="replace")
    if result.cause:
        raise SwathError(f"its task failed ({result.cause}): {result.message or text.strip()}")
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
