"""For schedulers that cannot append all elements' output to one file per host.

They are told to discard it, and the job script does the appending.
"""

from shlex import quote

from swath.formats.causes import COULD_NOT_START
from swath.model.jobs import ArrayJob


def redirected(job: ArrayJob, *opening: str) -> str:
    """The job's script. The `opening` lines run first, with the scheduler's own output streams."""
    if not job.output_folder:
        return job.script
    first, _, rest = job.script.partition("\n")
    lines = [
        first,
        f'swath_out={quote(job.output_folder)}/"$HOSTNAME.out"',
        *opening,
        f'exec >>"$swath_out" 2>&1 || exit {COULD_NOT_START}',
        rest,
    ]
    return "\n".join(lines)


def on_signal(signal: str, command: str) -> str:
    """An opening line: when the scheduler sends `signal`, what `command` prints goes to the file.

    The script's own shell becomes the runner, so a second one listens. It waits on a pipe, which
    closes when the element's last process ends.
    """
    return f'exec 9> >(trap {quote(command + " >&8")} {signal}; exec 8>>"$swath_out"; read -r)'
