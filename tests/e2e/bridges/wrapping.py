"""Helpers for tests of `swath wrap`."""

import textwrap

PRELUDE = """set -eu
job() { sbatch --parsable "$@"; }
state() { sacct -X -n -P -j "$1" -o State,ExitCode | sed 's/ by [0-9]*//'; }
await() { until eval "$1"; do sleep 0.05; done; }
await_end() { until [ -z "$(squeue -h -j "$1")" ]; do sleep 0.05; done; }
"""


def words_for(script, *flags):
    return "wrap", *flags, "--", "bash", "-c", PRELUDE + textwrap.dedent(script)


def wrap(user, script, *flags, code=0):
    return user.swath(*words_for(script, *flags), code=code)


def text_of(user, name):
    return (user.folder / name).read_text()
