"""This module finds a backend: by name, importing only that one, or by which scheduler answers."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from swath.backends.base import Backend, timeout_seconds
from swath.model.errors import SchedulerBusy, SchedulerError, SwathError, did_you_mean, explaining
from swath.model.jobs import Limits
from swath.transport.shell import NoSuchProgram, Shell, Transport

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints

AUTO = "auto"
Tables = Mapping[str, Mapping[str, Any]]  # every [backend.NAME], by name
OpenShell = Callable[[float], Transport]  # takes a time-out

_ENTRY_POINT_GROUP = "swath.backends"
_BUILT_IN = {
    "local": "local.backend:Local",
    "slurm": "slurm:Slurm",
    "sge": "sge.backend:GridEngine",
    "htcondor": "htcondor.backend:HTCondor",
    "pbs": "pbs.openpbs:Pbs",
    "torque": "pbs.torque:Torque",
    "lsf": "lsf.backend:Lsf",
    "aws": "aws.backend:AwsBatch",
    "google": "google.backend:GoogleBatch",
}
_TRIED_BY_AUTO = ("slurm", "sge", "htcondor", "pbs", "torque", "lsf")


class Connection(NamedTuple):
    """A connection is a backend whose scheduler has answered, with the limits that it gave."""

    name: str
    backend: Backend[Any]
    limits: Limits


Survey = dict[str, Connection | SwathError]


def names() -> set[str]:
    """Return every value that the setting `on` can have."""
    return {*_BUILT_IN, *_installed().names, AUTO}


def connect(name: str, tables: Tables, shell: OpenShell = Shell) -> Connection:
    if name == AUTO:
        return choose(survey(tables, shell))
    return _ask(name, open_backend(name, tables, shell))


def open_backend(name: str, tables: Tables, shell: OpenShell = Shell) -> Backend[Any]:
    """Make a backend without asking its scheduler anything.

    The tables of all backends are checked, so that no mistake lies in wait.
    """
    options = {each: _options(each, tables.get(each, {})) for each in (name, *tables)}
    with explaining(f"[backend.{name}]: command_timeout"):
        seconds = timeout_seconds(options[name])
    return _backend_class(name)(options[name], shell(seconds))


def survey(tables: Tables, shell: OpenShell = Shell) -> Survey:
    """Ask every grid scheduler at once, since one that is down can be slow to say so."""
    import threading
    from concurrent.futures import Future

    def attempt(name: str) -> None:
        try:
            answers[name].set_result(_ask(name, backends[name]))
        except SwathError as error:
            answers[name].set_result(error)
        except BaseException as error:
            answers[name].set_exception(error)

    backends = {name: open_backend(name, tables, shell) for name in _TRIED_BY_AUTO}
    answers = {name: Future[Connection | SwathError]() for name in backends}
    for name in backends:  # a pool's threads would hold up the exit after Ctrl-C
        threading.Thread(target=attempt, args=(name,), daemon=True).start()
    return {name: answer.result() for name, answer in answers.items()}


def choose(answers: Survey) -> Connection:
    """Return the only scheduler that answered, or raise an error that says why there is none."""
    found = [answer for answer in answers.values() if isinstance(answer, Connection)]
    if len(found) == 1:
        return found[0]
    if found:
        names = " and ".join(connection.name for connection in found)
        raise SwathError(f"{names} answer here, so auto cannot choose. Name one with --on.")
    lines = ["auto found no scheduler that answers. To run on this machine, use --on local."]
    lines += (f"  {name}: {why_not(a)}" for name, a in answers.items() if isinstance(a, SwathError))
    raise SwathError("\n".join(lines))


def why_not(answer: SwathError) -> str:
    if isinstance(answer, NoSuchProgram):
        return f"there is no {answer.program}"
    return " ".join(str(answer.__cause__ or answer).split())


def _ask(name: str, backend: Backend[Any]) -> Connection:
    try:
        return Connection(name, backend, backend.limits())
    except SchedulerBusy as error:
        raise SchedulerError(f"{name} does not answer. {error}") from error


def _backend_class(name: str) -> type[Backend[Any]]:
    if name in _BUILT_IN:
        module, _, attribute = _BUILT_IN[name].partition(":")
        found: type[Backend[Any]] = getattr(import_module(f"swath.backends.{module}"), attribute)
        return found
    installed = _installed()
    if name not in installed.names:
        raise SwathError(f"there is no backend {name!r}. {did_you_mean(name, names() - {name})}")
    return _load(installed[name])


def _installed() -> "EntryPoints":
    from importlib.metadata import entry_points  # slow, so only now

    return entry_points(group=_ENTRY_POINT_GROUP)


def _load(point: "EntryPoint") -> type[Backend[Any]]:
    about = f"the backend {point.name!r} ({point.value})"
    try:
        found = point.load()
    except Exception as error:  # another package's code may raise anything
        raise SwathError(f"cannot load {about}: {type(error).__name__}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise SwathError(f"{about} is not a subclass of swath.backends.Backend.")
    if lacking := sorted(found.__abstractmethods__):
        raise SwathError(f"{about} lacks these methods: {', '.join(lacking)}.")
    return found


def _options(name: str, table: Mapping[str, Any]) -> Any:
    options_type = _backend_class(name).options_type
    known = options_type.__struct_fields__
    for setting in table:
        if setting not in known:
            raise SwathError(
                f"[backend.{name}]: unknown setting {setting!r}. {did_you_mean(setting, known)}"
            )
    try:
        return msgspec.convert(table, options_type)
    except msgspec.ValidationError as error:
        raise SwathError(f"[backend.{name}]: {str(error).replace('$.', '')}.") from None
