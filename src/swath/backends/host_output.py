"""For schedulers that cannot append all elements' output to one file per host.

They are told to discard it, and the job script does the appending.
"""

from shlex import quote

from swath.formats.causes import COULD_NOT_START
from swath.model.jobs import ArrayJob


def redirected(job: ArrayJob, signal: str, last_words: str) -> str:
    """The job's script. `last_words` is bash that says why the scheduler sent `signal`.

    The script's own shell becomes the runner, so a second one listens for that signal. It waits on
    a pipe, which closes when the element's last process ends.
    """
    first, _, rest = job.script.partition("\n")
    lines = [
        first,
        f'swath_out={quote(job.output_folder)}/"$HOSTNAME.out"',
        f'exec 9> >(trap {quote(last_words + " >&8")} {signal}; exec 8>>"$swath_out"; read -r)',
        f'exec >>"$swath_out" 2>&1 || exit {COULD_NOT_START}',
        rest,
    ]
    return "\n".join(lines)
