"""This module runs the command of `on_end`, once, however a driver ends.

A small shell is started with the run, and waits for the driver's last word. So it also notices a
driver that is killed and can say nothing.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from swath.driver.summary import Summary
from swath.formats.environment import inherited_environment
from swath.model.errors import SwathError, say
from swath.report.ending import describe_ending
from swath.store.leases import Replaced

_WATCHER = """
if read -r SWATH_OUTCOME; then
  [ "$SWATH_OUTCOME" ] || exit 0
  IFS= read -rd '' SWATH_SUMMARY
else
  SWATH_OUTCOME=abandoned
  SWATH_SUMMARY="run $SWATH_RUN has lost its driver. Its jobs go on, and it can be taken over."
fi
export SWATH_OUTCOME SWATH_SUMMARY
exec "$BASH" -c "$1" on_end </dev/null
"""
_LONGEST_SUMMARY = 20_000


@contextmanager
def running_on_end(command: str | None, summary: Summary) -> Iterator[None]:
    """Run the command once the block is over, and wait for it. Its failure is only told."""
    if not command:
        yield
        return
    watcher = subprocess.Popen(
        ["bash", "-c", _WATCHER, "swath-on-end", command],
        stdin=subprocess.PIPE,
        stdout=2,  # standard output is the tasks'
        env=inherited_environment() | {"SWATH_RUN": summary.run},
        start_new_session=True,  # out of reach of Ctrl-C, and of a hang-up
    )
    outcome, reason = "", ""
    try:
        yield
        outcome = summary.ending
        if outcome == "finished":
            outcome = "succeeded" if summary.ok else "failed"
    except Replaced:
        raise  # the run goes on, and its new driver will tell of its end
    except BaseException as error:
        outcome = "interrupted" if isinstance(error, KeyboardInterrupt) else "stopped"
        reason = str(error) if isinstance(error, SwathError) else ""
        raise
    finally:
        words = f"{outcome}\n{describe_ending(summary, ())}\n{reason}".rstrip()[:_LONGEST_SUMMARY]
        # With an end of its own, since a fork of this process may hold the pipe open.
        watcher.communicate((f"{words}\0" if outcome else "\n").encode(errors="backslashreplace"))
        if watcher.returncode:
            say(f"the command of on_end ended with status {watcher.returncode}.")
