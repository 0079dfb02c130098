"""Runs each Snakemake job in a fork of a worker that has Snakemake loaded already."""

import atexit
import gc
import io
import os
import shlex
import sys
import threading
import tokenize
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

# A job would import these late, each time anew.
_LATE_IMPORTS = (
    *("snakemake.api", "snakemake.workflow", "snakemake.executors.local", "snakemake.script"),
    *("snakemake.scheduling.job_scheduler", "snakemake.benchmark", "snakemake.shell"),
    *("snakemake.storage", "requests", "smart_open", "psutil", "pulp"),
)


class Program:
    """This loads Snakemake as a worker unpickles it, which is before any job's time begins."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, ()


def _run_job(cli: Any, command: bytes) -> tuple[bool, bytes, str]:
    """Take a job's command line, and answer as the program of any Python task does."""
    # No shell reads it, which would fill in what looks like a variable in a wildcard.
    words = shlex.split(os.fsdecode(command).partition(" -m snakemake ")[2])
    if not (child := os.fork()):
        os._exit(_be_job(cli, words))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return not code, b"", f"signal {-code} killed Snakemake" * (code < 0)


def _load() -> Any:
    cli: Any = import_module("snakemake.cli")
    for name in _LATE_IMPORTS:
        with suppress(ImportError):  # they differ between versions
            import_module(name)
    cli.get_argument_parser().parse_args(["--cores=1"])  # which finds the plugins
    list(tokenize.generate_tokens(io.StringIO("rule:").readline))  # which compiles its patterns
    # Or a job would also retry in place, with a later attempt's resources in this one's room.
    jobs: Any = import_module("snakemake.jobs")
    jobs.Job.restart_times = jobs.GroupJob.restart_times = 0
    gc.collect()
    gc.freeze()
    return partial(_run_job, cli)


def _be_job(cli: Any, words: list[str]) -> int:
    sys.argv = ["snakemake", *words]
    sys.path.insert(0, os.getcwd())  # as with python -m
    code = 1
    try:
        cli.main(words)
    except SystemExit as ending:
        code = int(bool(ending.code))
    except BaseException:
        traceback.print_exc()
    with suppress(BaseException):  # as at Python's own exit, less the slow freeing of modules
        for timer in threading.enumerate():
            if isinstance(timer, threading.Timer):  # Snakemake leaves one, for its rate limit
                timer.cancel()
        sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        gc.collect()
        sys.stdout.flush()
        sys.stderr.flush()
    return code
