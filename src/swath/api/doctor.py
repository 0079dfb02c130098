"""Gathers what `swath doctor` shows. The result is its --json."""

from typing import Any

from msgspec import structs

from swath.api.doctor_job import try_a_job
from swath.api.places import check_backend, open_place
from swath.api.session import say
from swath.backends import registry
from swath.backends.registry import Connection
from swath.model.configuration import Configuration
from swath.model.errors import SchedulerError, SwathError
from swath.model.resources import Gpus
from swath.model.settings import DEFINITIONS


def examine(configuration: Configuration, *, with_job: bool) -> dict[str, Any]:
    check_backend(configuration.settings)
    store, shell, _ = open_place(configuration, say)
    answers = _survey(configuration, shell)
    chosen = _chosen(configuration, shell, answers)
    answered = isinstance(chosen, Connection)
    return {
        "schedulers": {
            name: {
                "answers": isinstance(answer, Connection),
                "reason": None if isinstance(answer, Connection) else registry.why_not(answer),
            }
            for name, answer in answers.items()
        },
        "site": _site(chosen) if isinstance(chosen, Connection) else None,
        "problem": None if answered else str(chosen),
        "store": str(store),
        "settings": _settings(configuration),
        "job": try_a_job(configuration) if with_job and answered else None,
    }


def _survey(configuration: Configuration, shell: registry.OpenShell) -> registry.Survey:
    """The schedulers of this site are of no concern to a cloud."""
    name, tables = configuration.settings.on, configuration.backends
    if name != registry.AUTO and registry.open_backend(name, tables, shell).bucket_scheme:
        return {name: _ask(configuration, shell)}
    return registry.survey(tables, shell)


def _chosen(
    configuration: Configuration, shell: registry.OpenShell, answers: registry.Survey
) -> Connection | SwathError:
    name = configuration.settings.on
    if name != registry.AUTO:
        return answers.get(name) or _ask(configuration, shell)
    try:
        return registry.choose(answers)
    except SwathError as error:
        return error


def _ask(configuration: Configuration, shell: registry.OpenShell) -> Connection | SwathError:
    try:
        return registry.connect(configuration.settings.on, configuration.backends, shell)
    except SchedulerError as error:
        return error


def _site(connection: Connection) -> dict[str, Any]:
    name, backend, limits = connection
    return {
        "backend": name,
        "array_size": limits.array_size,
        "jobs": limits.jobs,
        "machine": limits.machine and structs.asdict(limits.machine),
        "queues": [
            {"name": queue, "default_seconds": times.default, "most_seconds": times.most}
            for queue, times in limits.queues.items()
        ],
        "unsupported": sorted(backend.unsupported),
        "options": structs.asdict(backend.options),
    }


def _settings(configuration: Configuration) -> dict[str, Any]:
    return {
        name: {
            "value": _plain(name, getattr(configuration.settings, name)),
            "from": configuration.origins.get(name, []),
        }
        for name in DEFINITIONS
    }


def _plain(name: str, value: Any) -> Any:
    if name == "env":  # people paste this report, and the values may be secrets
        return sorted(value)
    if isinstance(value, tuple):
        return [str(each) if isinstance(each, Gpus) else each for each in value if each is not None]
    return value
