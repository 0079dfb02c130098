"""Defines every setting once: its name, default, meaning, parser and how layers combine.

Flags, files, decorators and the manual's table all come from `Settings`. A new setting also needs
its type in `keywords`.
"""

import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial, reduce
from typing import Any, Literal

from msgspec import Struct

from swath.formats import env_values
from swath.formats.manifest import CONTAINER_ENGINES
from swath.formats.paths import expand_path
from swath.model import slips
from swath.model.errors import SwathError, did_you_mean, explaining
from swath.model.hosts import parse_address
from swath.model.resources import Gpus
from swath.model.units import parse_count, parse_rate, parse_size, parse_time

Layer = Mapping[str, Any]  # parsed values by name, from one place
ByAttempt = tuple[Any, ...] | Callable[..., Any]  # the last value repeats
WHOLE_NODE = 0  # the value of pack = "node"
_MOST_ON_A_MACHINE = 250  # for -j 0: about what GNU parallel fits in 1,024 open files


class Scope(Enum):
    """Tells where a setting may be given. `keywords` has a class of types for each scope."""

    RUN = "run"  # one value for a whole run, though a process may have its own `on`
    TASKS = "tasks"  # may differ from process to process
    WORKFLOW = "workflow"  # likewise, but only the processes of a workflow use it
    COMMANDS = "commands"  # for command lines with values, and not for workflows


class SettingDefinition(Struct, frozen=True):
    """Describes one setting, and parses its values."""

    default: Any
    help: str
    metavar: str  # empty for a flag that takes no value
    parse: Callable[[Any], Any]  # one value; raises ValueError
    scope: Scope = Scope.TASKS
    combine: Callable[[Any, Any], Any] | None = None  # otherwise the later layer wins
    resource: bool = False  # it may be a function, and a rule may set it
    by_attempt: bool = False  # it may be a list
    flag: bool = True
    short_flags: tuple[str, ...] = ()

    def read(self, value: Any) -> Any:
        if not self.resource:
            return self.parse(value)
        if callable(value):
            return value
        values = [value]
        if self.by_attempt and isinstance(value, str | list | tuple) and value:
            values = value.split(",") if isinstance(value, str) else list(value)
        return tuple(map(self.parse, values))


def _text(value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise ValueError(f"expected some text, not {value!r}")
    return text


def _path(value: object) -> str:
    return slips.refuse_pasted_path(_text(value))


def _name(value: object) -> str:
    text = _text(str(value) if type(value) is int else value).strip()
    if not text.isprintable() or " " in text:
        raise ValueError(f"{value!r} is not a name: it has a space or a control character")
    return text


def _host(value: object) -> str:
    parse_address(text := _path(value).strip())
    return text


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list | tuple) else [value]))


def _paths(value: object) -> tuple[str, ...]:
    return tuple(map(_path, _texts(value)))


def _command(value: object) -> str:
    return slips.refuse_pasted_shell(_text(value))


def _commands(value: object) -> tuple[str, ...]:
    return tuple(map(_command, _texts(value)))


def _words(value: object) -> tuple[str, ...]:
    return tuple(word for text in _commands(value) for word in shlex.split(text))


def _switch(value: object) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ValueError(f"expected true or false, not {value!r}")
    return str(value).lower() == "true"


def _gpus(value: object) -> Gpus | None:
    match = re.fullmatch(r"(?:([\w.-]+):)?([0-9]{1,6})", str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is not a number of GPUs. Write it like 2 or a100:2")
    return Gpus(int(match[2]), match[1]) if int(match[2]) else None


def _group(value: object) -> int | None:
    try:
        return None if value == "auto" else parse_count(value)
    except ValueError:
        raise ValueError(f"expected auto or a number of tasks, not {value!r}") from None


def _jobs(value: object) -> int | float:
    """Return a count, or as a float a share of the cores. `most_at_once` settles both."""
    number = str(value).strip().removesuffix("%")
    try:
        return parse_count(number) / 100 if "%" in str(value) else parse_count(number, least=0)
    except ValueError:
        raise ValueError(
            f"expected a whole number, 0 for no limit, or a share such as 50%, not {value!r}"
        ) from None


def _pack(value: object) -> int:
    try:
        return WHOLE_NODE if value == "node" else parse_count(value)
    except ValueError:
        raise ValueError(f"expected node or a number of tasks, not {value!r}") from None


def _time_or_zero(value: object) -> float:
    return 0.0 if str(value).strip() in ("0", "0s", "0:00:00") else parse_time(value)


def _nodes(value: object) -> int | None:
    return count if (count := parse_count(value)) > 1 else None


def _choice(choices: Sequence[str], value: object) -> object:
    if value not in choices:
        raise ValueError(f"{value!r} is not known. {did_you_mean(str(value), choices)}")
    return value


def _env(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        pairs = [text.partition("=") for text in _texts(value)]
        if not all(equals for _, equals, _ in pairs):
            raise ValueError("write each variable as NAME=VALUE")
        return reduce(env_values.merge, (_env({name: text}) for name, _, text in pairs), {})
    for name, text in value.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)):
            raise ValueError(f"{name!r} is not the name of a variable")
        if type(text) is bool or not isinstance(text, str | int | float | os.PathLike):
            raise ValueError(f"the value of {name} must be text, not {text!r}")
        if "\0" in str(text):
            raise ValueError(f"the value of {name} has a NUL character")
        env_values.check_value(name, str(text))
    return {name: str(text) for name, text in value.items()}


def _scratch(value: object) -> str | bool:
    return _switch(value) if str(value).lower() in ("true", "false") else _path(value)


def _cache(value: object) -> object:
    if value != "content" and str(value).lower() not in ("true", "false"):
        raise ValueError(f"expected true, false or content, not {value!r}")
    return value if value == "content" else _switch(value)


def _path_or_function(value: object) -> object:
    return value if callable(value) else _path(value)


def _command_or_function(value: object) -> object:
    return value if callable(value) else _command(value)


_on_error = partial(_choice, ("finish", "stop", "ignore"))
_engine = partial(_choice, CONTAINER_ENGINES)
_publish_mode = partial(_choice, ("copy", "link"))
_setting: Callable[..., Any] = SettingDefinition
_for_run = partial(_setting, scope=Scope.RUN)
_for_workflows = partial(_setting, scope=Scope.WORKFLOW)
_resource = partial(_setting, (None,), resource=True)
_rising = partial(_resource, by_attempt=True)
_summed = partial(_setting, (), combine=tuple.__add__)
_staged = partial(_summed, scope=Scope.COMMANDS)


class Settings:
    """The class holds each setting's definition, and an instance its value, which never changes."""

    on: str = _for_run("local", "Where tasks run: local, or a scheduler.", "BACKEND", _name)
    host: str | None = _for_run(
        None, "A login node to reach by ssh, and a folder there.", "HOST[:FOLDER]", _host
    )
    store: str = _for_run(".swath", "The folder or bucket for what runs leave.", "FOLDER", _path)

    cpus: ByAttempt = _rising("Cores for each task.", "N", parse_count)
    memory: ByAttempt = _rising(
        "Memory for each task: 4G, or 2G,8G by attempt.", "SIZE", parse_size
    )
    time: ByAttempt = _rising("Time limit of each task: 90m, 1:30:00.", "TIME", parse_time)
    disk: ByAttempt = _rising("Disk on the node for each task.", "SIZE", parse_size)
    gpus: ByAttempt = _resource("GPUs for each task: 2, a100:2.", "GPUS", _gpus)
    nodes: ByAttempt = _resource("Nodes for each task, for srun or mpirun.", "N", _nodes)
    queue: ByAttempt = _rising("The queue or partition.", "NAME", _name)
    account: ByAttempt = _resource("The account or project to charge.", "NAME", _name)
    priority: ByAttempt = _resource(
        "Priority among your jobs; higher goes first.", "N", partial(parse_count, least=-(10**9))
    )
    cluster_options: tuple[str, ...] = _summed("More options for the scheduler.", "TEXT", _words)

    array: int | None = _setting(None, "Most elements in one array.", "N", parse_count)
    group: int | None = _setting(None, "Tasks in one element, or auto.", "N", _group)
    pack: int = _setting(1, "Tasks side by side in one element, or node.", "N", _pack)
    linger: float | None = _setting(
        None, "How long an idle element waits for more tasks, or 0.", "TIME", _time_or_zero
    )

    max_jobs: int = _for_run(1000, "Most elements queued or running.", "N", parse_count)
    max_running: int | None = _for_run(
        None, "Most tasks at once; also 0 or 50%.", "N", _jobs, short_flags=("-j", "--jobs")
    )
    submit_rate: float = _for_run(0.0, "Most submissions in a time: 10/min.", "RATE", parse_rate)
    poll: float | None = _for_run(None, "Time between status calls.", "TIME", parse_time)
    on_end: str | None = _for_run(None, "A command to run when the run ends.", "COMMAND", _command)
    max_cpus: int | None = _setting(None, "Cap on cpus.", "N", parse_count)
    max_memory: int | None = _setting(None, "Cap on memory.", "SIZE", parse_size)
    max_time: float | None = _setting(None, "Cap on time.", "TIME", parse_time)

    retries: int = _setting(
        0, "More attempts for a task that fails.", "N", partial(parse_count, least=0, most=1000)
    )
    grace: float = _setting(
        5.0, "Time between SIGTERM and SIGKILL at a task's time limit.", "TIME", parse_time
    )
    checkpoint: bool = _setting(
        False, "Give each task $SWATH_CHECKPOINT, a folder that outlives its attempts.", "", _switch
    )
    check: str | Callable[..., object] | None = _setting(
        None, "A command that must succeed after each task.", "COMMAND", _command_or_function
    )
    on_error: Literal["finish", "stop", "ignore"] = _setting(
        "finish", "After a failure: finish the rest, stop, or ignore it.", "WHAT", _on_error
    )

    container: str | None = _setting(
        None, "An image to run tasks in: a reference, a .sif file or a folder.", "IMAGE", _path
    )
    container_options: tuple[str, ...] = _setting(
        (), "More options for its engine.", "TEXT", _words
    )
    container_engine: str | None = _setting(
        None, "apptainer, singularity, podman or docker.", "NAME", _engine
    )
    conda: str | None = _setting(
        None, "Conda packages, an environment.yml, or an environment's folder.", "PACKAGES", _path
    )
    env: Mapping[str, str] = _setting(
        {}, "A variable for the tasks.", "NAME=VALUE", _env, combine=env_values.merge
    )
    setup: tuple[str, ...] = _summed(
        "Run first in each element: module load.", "COMMAND", _commands
    )
    scratch: str | bool = _for_workflows(
        True, "Where tasks get their folders; false for the store.", "FOLDER", _scratch
    )
    stage_in: tuple[str, ...] = _staged("A file to copy to the command's scratch.", "PATH", _paths)
    stage_out: tuple[str, ...] = _staged("A file to copy back after a success.", "PATH", _paths)

    output: object = _for_workflows(
        None, "The files or text that a task gives.", "PATTERN", lambda value: value, flag=False
    )
    publish: str | Callable[..., object] | None = _for_workflows(
        None, "A folder that gets the output files.", "FOLDER", _path_or_function
    )
    publish_mode: Literal["copy", "link"] = _for_workflows(
        "copy", "How files are published: copy, or a hard link.", "MODE", _publish_mode
    )
    temporary: bool = _for_workflows(
        False, "Whether stored files go once they have been used.", "BOOL", _switch, flag=False
    )
    cache: bool | Literal["content"] = _for_workflows(
        True, "Whether finished tasks are reused: true, false or content.", "HOW", _cache
    )
    label: str | None = _for_workflows(
        None, "Chooses a [label.NAME] of swath.toml.", "NAME", _name, flag=False
    )
    echo: bool = _for_workflows(False, "Whether tasks' output is printed.", "BOOL", _switch)

    def __init__(self, **values: Any) -> None:
        vars(self).update({name: each.default for name, each in DEFINITIONS.items()}, **values)
        self._given = values

    def is_given(self, name: str) -> bool:
        """Say whether the user chose a setting's value, even if that equals its default."""
        return name in self._given

    @property
    def check_command(self) -> str:
        """Give `check` if it is a command, and otherwise nothing."""
        return self.check if isinstance(self.check, str) else ""

    def replace(self, **changes: Any) -> "Settings":
        return Settings(**self._given | changes)

    def with_layer(self, layer: Layer) -> "Settings":
        changes = dict(layer)
        for name, value in layer.items():
            if combine := DEFINITIONS[name].combine:
                changes[name] = combine(getattr(self, name), value)
        return self.replace(**changes)


DEFINITIONS = {
    name: each for name, each in vars(Settings).items() if isinstance(each, SettingDefinition)
}
WHERE_RUNS_ARE = ("host", "store")  # the settings of a command that finds a run by its name


def parse_setting(name: str, value: object, where: str) -> Any:
    """Parse one value. `where` names the flag, the file or the line that gave it."""
    try:
        return DEFINITIONS[name].read(value)
    except ValueError as error:
        raise SwathError(f"{where}: {str(error).rstrip('.')}.".replace("?.", "?")) from None


def most_at_once(settings: Settings, cores: int | None) -> int | None:
    """Return the count that `max_running` stands for. `cores` is None on a scheduler."""
    given: float | None = settings.max_running
    if not isinstance(given, float):
        return given or (_MOST_ON_A_MACHINE if cores and given == 0 else None)
    if not cores:
        raise SwathError(
            f"-j {given:.0%} is a share of this machine's cores, and means nothing on "
            f"{settings.on}. Give a number of tasks."
        )
    return math.ceil(round(given * cores, 6))


def expand_here(name: str, path: str) -> str:
    """Fill in `~` and this machine's variables in the value of a setting that is a path."""
    with explaining(name):
        return expand_path(path)


def refuse_placeholders(
    settings: Settings, is_name: Callable[[str], bool] = lambda name: False, *, in_check: bool
) -> None:
    """Refuse a placeholder in a setting that holds for many tasks, and so never has it filled."""
    commands = {"setup": settings.setup}
    if in_check and isinstance(settings.check, str):
        commands["check"] = (settings.check,)
    for name, texts in commands.items():
        for text in texts:
            if found := slips.placeholder_in_shell(text, is_name):
                raise SwathError(
                    f"{name} has {found}, but takes no placeholders here. Move what needs it into "
                    "the task's own command. For literal braces, put them in single quotes."
                )
    words = {
        "env": tuple(settings.env.values()),
        "container": (settings.container or "",),
        "container_options": settings.container_options,
        "cluster_options": settings.cluster_options,
        "queue": () if callable(settings.queue) else settings.queue,
        "account": () if callable(settings.account) else settings.account,
        "store": (settings.store,),
    }
    for name, texts in words.items():
        for text in filter(None, texts):
            if found := slips.placeholder_in_text(text, is_name):
                cure = "Leave it out, or start a run for each value."
                if name == "env":
                    cure = (
                        "Set that variable in the task's own command. For literal braces, "
                        "export it in setup, in single quotes."
                    )
                raise SwathError(f"{name} has {found}, but takes no placeholders. {cure}")


def parse_layer(values: Mapping[str, Any], where: str, *, for_process: bool = False) -> Layer:
    layer = {}
    for name, value in values.items():
        if name not in DEFINITIONS:
            raise SwathError(
                f"{where}: unknown setting {name!r}. {did_you_mean(name, DEFINITIONS)}"
            )
        if for_process and DEFINITIONS[name].scope is Scope.RUN and name != "on":
            raise SwathError(
                f"{where}: {name!r} holds for a whole run, not for one process. "
                "Give it as a flag, or at the top of swath.toml."
            )
        if for_process and DEFINITIONS[name].scope is Scope.COMMANDS:
            raise SwathError(
                f"{where}: {name!r} is for commands. A process names its inputs as arguments, "
                "and its outputs with `output`."
            )
        if value is not None:
            layer[name] = parse_setting(name, value, f"{where}: {name}")
    return layer
