"""This module gathers what `swath doctor` shows."""

from typing import Any

from msgspec import structs, to_builtins

from swath.api.doctor_job import try_a_job
from swath.api.places import check_backend, open_place
from swath.backends import registry
from swath.backends.base import Backend
from swath.backends.registry import Connection
from swath.model.configuration import Configuration
from swath.model.errors import SchedulerError, SwathError
from swath.model.resources import Gpus, Resources
from swath.model.rules import resources_by_attempt
from swath.model.settings import DEFINITIONS


def examine(configuration: Configuration, *, with_job: bool) -> dict[str, Any]:
    """Return the findings, in the form that `swath doctor --json` prints."""
    check_backend(configuration.settings)
    store, shell, _ = open_place(configuration)
    answers, chosen = _survey(configuration, shell)
    answered = isinstance(chosen, Connection)
    return {
        "schedulers": {
            name: {
                "answers": isinstance(answer, Connection),
                "reason": None if isinstance(answer, Connection) else registry.why_not(answer),
            }
            for name, answer in answers.items()
        },
        "site": _site(chosen, configuration) if isinstance(chosen, Connection) else None,
        "problem": None if answered else str(chosen),
        "store": str(store),
        "settings": _settings(configuration),
        "job": try_a_job(configuration) if with_job and answered else None,
    }


def _survey(
    configuration: Configuration, shell: registry.OpenShell
) -> tuple[registry.Survey, Connection | SwathError]:
    """Return the answers of this site's schedulers, and that of the one which `on` chooses."""
    name, tables = configuration.settings.on, configuration.backends
    if name == registry.AUTO:
        answers = registry.survey(tables, shell)
        try:
            return answers, registry.choose(answers)
        except SwathError as error:
            return answers, error
    is_cloud = registry.open_backend(name, tables, shell).bucket_scheme
    answers = {} if is_cloud else registry.survey(tables, shell)  # they do not concern a cloud
    try:
        chosen = answers.get(name) or registry.connect(name, tables, shell)
    except SchedulerError as error:
        chosen = error
    return {name: chosen} if is_cloud else answers, chosen


def _site(connection: Connection, configuration: Configuration) -> dict[str, Any]:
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
        **_for_the_request(backend, configuration),
    }


def _for_the_request(backend: Backend[Any], configuration: Configuration) -> dict[str, Any]:
    """Return the limits of the configured queue, account and options, and what they refuse."""
    attempts = resources_by_attempt(configuration.settings, configuration.rules)
    first = attempts[0]
    # Without sizes first, so that the limits are shown also when a size is over one.
    unsized = Resources(
        queue=first.queue, account=first.account, cluster_options=first.cluster_options
    )
    caps = refusal = None
    for resources in (unsized, first, *attempts[1:]):
        try:
            backend.check(resources)
        except SwathError as error:
            refusal = str(error)
            if resources is not unsized:
                break
        else:
            refusal = None
            caps = backend.caps(resources) if resources in (unsized, first) else caps
    return {"caps": to_builtins(caps), "refusal": refusal}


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
