"""The settings have types here, so that editors complete them and type checkers test them.

Each `Scope` has one class, and each public call takes a union of those. These are the forms that
users write: `Settings` has the parsed values. `None` stands for a setting that is not given.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import SupportsIndex, TypedDict

Count = SupportsIndex | str
Name = str | int
Time = str | timedelta
Switch = bool | str
Text = str | PathLike[str]
Texts = Text | Sequence[Text]
Function = Callable[..., object]


class RunScope(TypedDict, total=False):
    """These settings have one value for a whole run."""

    on: Name | None
    host: Text | None
    store: Text | None
    max_jobs: Count | None
    max_running: Count | None
    submit_rate: str | None
    poll: Time | None
    on_end: Text | None


class TasksScope(TypedDict, total=False):
    """These settings hold for any task. A sequence of resources has one for each attempt."""

    cpus: Count | Sequence[Count] | Function | None
    memory: str | Sequence[str] | Function | None
    time: Time | Sequence[Time] | Function | None
    disk: str | Sequence[str] | Function | None
    gpus: Count | Function | None
    nodes: Count | Function | None
    queue: Name | Sequence[Name] | Function | None
    account: Name | Function | None
    priority: Count | Function | None
    cluster_options: Texts | None
    array: Count | None
    group: Count | None
    pack: Count | None
    linger: Time | None
    max_cpus: Count | None
    max_memory: str | None
    max_time: Time | None
    retries: Count | None
    grace: Time | None
    checkpoint: Switch | None
    check: Text | Function | None
    on_error: str | None
    container: Text | None
    container_options: Texts | None
    container_engine: str | None
    conda: Text | None
    env: Mapping[str, Text | float] | Texts | None
    setup: Texts | None


class WorkflowScope(TypedDict, total=False):
    """Only the processes of a workflow use these settings."""

    scratch: Switch | Text | None
    output: object
    publish: Text | Function | None
    publish_mode: str | None
    temporary: Switch | None
    cache: Switch | None
    label: Name | None
    echo: Switch | None


class CommandsScope(TypedDict, total=False):
    """Only command lines with values use these settings."""

    stage_in: Texts | None
    stage_out: Texts | None


class ProcessSettings(TasksScope, WorkflowScope, total=False):
    """`swath.shell`, `swath.python` and `Process.options` take these settings."""

    on: Name | None


class WorkflowSettings(RunScope, ProcessSettings):
    """`swath.run` takes these settings."""


class CommandSettings(RunScope, TasksScope, CommandsScope):
    """`swath.submit` and `swath.attach` take these settings."""


class CallSettings(TasksScope, total=False):
    """`Executor.options` takes these settings."""

    cache: Switch | None
    echo: Switch | None


class ExecutorSettings(RunScope, CallSettings):
    """`swath.Executor` takes these settings."""
