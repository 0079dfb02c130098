"""This module says which signals each scheduler sends to a job, given the user's options."""

import re
import signal
from collections.abc import Sequence
from shlex import quote

from swath.formats.environment import RELAY_VARIABLE
from swath.formats.manifest import Signals

_USERS = ("USR1", "USR2")
_SLURM_SIGNAL = re.compile(r"(?:^| )--sig(?:n|na|nal)?[ =]([RB]+:)?(\w+)(?:@(\d+))?", re.I)
_SLURM_WARNING_SECONDS = 60
_FREE_STEPS_SINCE = (22, 5)  # before that, even a step with --overlap could keep others waiting
_STEP = (
    'srun --job-name=swath-signals --overlap --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" '
    "--cpus-per-task=1 --mem=0 --gres=none --mpi=none --cpu-bind=none --export=NONE --chdir=/"
)
_STEP_SECONDS = 10  # that an element waits for it


def of_slurm(
    options: Sequence[str], *, has_grace: bool, kill_wait: float | None, version: tuple[int, int]
) -> Signals:
    """Return Slurm's signals. With `has_grace`, the job can be preempted with a GraceTime.

    That first SIGTERM goes only to a job's steps, as does a `--signal` without `B:`. For these,
    the element starts one idle step, which passes them on.
    """
    signals, relayed = Signals(("TERM",), kill_wait), ["TERM"] * has_grace
    for flags, name, seconds in _SLURM_SIGNAL.findall(" ".join(options))[-1:]:
        asked = _names([name])
        ahead = float(seconds or _SLURM_WARNING_SECONDS)
        signals = signals._replace(asked=asked, warning_seconds=ahead)
        relayed += asked * ("B" not in flags.upper())
    if not relayed or version < _FREE_STEPS_SINCE:
        return signals
    relayed = list(dict.fromkeys(relayed))
    return signals._replace(relay=_relay(relayed), relayed=relayed)


def _relay(names: Sequence[str]) -> str:
    """Return bash that starts the step. SIGWINCH stands for SIGTERM from it, and ends it.

    Slurm may not requeue a job that ends within its GraceTime. So a script that is still in `setup`
    waits for the job's own SIGTERM.
    """
    traps = "".join(f"trap 'kill -{'WINCH' if n == 'TERM' else n} $0' {n}; " for n in names)
    sleep = "/bin/sleep 600 >/dev/null & wait $!"  # apart, since a trap would wait for it
    listen = f"{traps}trap 'kill $!; exit 0' WINCH; echo $$; while kill -0 $0; do {sleep}; done"
    return "\n".join(
        [
            "trap 'while :; do /bin/sleep 1; done' WINCH",
            f'exec {{swath_fd}}< <({_STEP} "$BASH" -c {quote(listen)} $$ </dev/null 2>/dev/null &)',
            f"while read -rt {_STEP_SECONDS} -u $swath_fd swath_pid &&",
            "[[ ! $swath_pid =~ ^[0-9]+$ ]]; do :; done",  # a site's TaskProlog can print first
            f'export {RELAY_VARIABLE}="$swath_pid $swath_fd"',
        ]
    )


def of_grid_engine(options: Sequence[str]) -> Signals:
    """Return Grid Engine's signals: USR1 comes before a suspension, and USR2 before a kill."""
    text = " ".join(options)
    asked = [*_USERS] if "-notify" in options else ["USR1"] * ("s_rt=" in text)
    asked += ["XCPU"] * bool(re.search(r"\bs_(cpu|vmem)=", text))
    unasked = [name for name in _USERS if name not in asked]
    return Signals((*Signals().stops, "USR2"), asked=asked, unasked=unasked)


def of_lsf(options: Sequence[str]) -> Signals:
    """Return LSF's signals: USR2 comes at the run limit, and `-wa` names a warning before it."""
    text = " ".join(options)
    asked = _names(re.findall(r"(?:^| )-wa (\w+)", text)[-1:])
    ahead = re.search(r"(?:^| )-wt (?:(\d+):)?(\d+)", text)
    seconds = 3600.0 * int(ahead[1] or 0) + 60 * int(ahead[2]) if ahead else None
    stops = [name for name in (*Signals().stops, "USR2") if name == "TERM" or name not in asked]
    unasked = ["USR2"] * ("USR2" in stops)
    return Signals(stops, asked=asked, warning_seconds=seconds, unasked=unasked)


def of_htcondor(lines: Sequence[str]) -> Signals:
    """Return HTCondor's signals: `kill_sig` and its kind choose another in place of SIGTERM."""
    pattern = r"(?im)^\s*(?:(?:remove|hold)_)?kill_sig\s*=\s*(\w+)"
    asked = _names(re.findall(pattern, "\n".join(lines)))
    return Signals((*Signals().stops, *asked), asked=asked)


def _names(given: Sequence[str]) -> list[str]:
    """Return the signals as `Signals` has them. Numbers are Linux's, as the nodes are."""
    linux = {1: "HUP", 2: "INT", 3: "QUIT", 9: "KILL", 10: "USR1", 12: "USR2", 15: "TERM"}
    names = (word.upper().removeprefix("SIG") for word in given)
    names = (linux.get(int(name), name) if name.isdecimal() else name for name in names)
    known = (name for name in names if name.isdecimal() or hasattr(signal, f"SIG{name}"))
    return [name for name in known if name not in ("KILL", "STOP", "CHLD")]
