"""This module has the job script append its own output to one file for each host.

It serves the schedulers that cannot do so themselves, which are told to discard the output.
"""

from shlex import quote

from swath.formats.causes import COULD_NOT_START
from swath.model.jobs import ArrayJob

# A node may have cached that the folder is missing. Listing its parents cures that.
_AWAIT_THE_FOLDER = (
    'for _ in {1..10}; do : 2>/dev/null >>"$swath_out" && break; swath_up=$swath_out; '
    'for _ in {1..5}; do swath_up=${swath_up%/*}; ls "$swath_up/"; done &>/dev/null; sleep 0.5; '
    "done"
)


def redirected(job: ArrayJob, *opening: str) -> str:
    """Return the job's script with its output redirected.

    The `opening` lines run first, with the scheduler's own output streams.
    """
    if not job.output_folder:
        return job.script
    first, _, rest = job.script.partition("\n")
    lines = [
        first,
        f'swath_out={quote(job.output_folder)}/"$HOSTNAME.out"',
        _AWAIT_THE_FOLDER,
        *opening,
        f'exec >>"$swath_out" 2>&1 || exit {COULD_NOT_START}',
        rest,
    ]
    return "\n".join(lines)


def on_signal(signal: str, command: str) -> str:
    """Return an opening line that appends what `command` prints to the host's file on `signal`.

    The script's own shell becomes the runner, so a second one listens. It waits on a pipe, which
    closes when the element's last process ends.
    """
    return f'exec 9> >(trap {quote(command + " >&8")} {signal}; exec 8>>"$swath_out"; read -r)'
