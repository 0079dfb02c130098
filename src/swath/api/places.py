"""This module finds a command's store and scheduler: on this machine, or behind a login node."""

import os
import re
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from swath.model.configuration import Configuration, Expand
from swath.model.errors import SwathError, say
from swath.model.hosts import Address, parse_address
from swath.model.settings import Settings, expand_here
from swath.store.layout import Store
from swath.transport.shell import Shell, Transport

if TYPE_CHECKING:
    from swath.transport.ssh.login import Login

_logins: dict[tuple[int, Address], "Login"] = {}  # by pid too, since a fork must not share one
_logging_in = threading.Lock()


class StoreAccess(NamedTuple):
    """This is a store, with the way to run commands on the machine that has it."""

    store: Store
    shell: Callable[[float], Transport]  # takes a time-out
    login: "Login | None" = None


def open_place(configuration: Configuration) -> StoreAccess:
    settings = configuration.settings
    if not settings.host:
        return StoreAccess(Store.at(expand_here("store", settings.store), say), Shell)
    if "://" in settings.store:
        raise SwathError(f"with a host, the store is a folder on {settings.host}, and not a URL.")
    from swath.store.volumes.ssh import SshVolume
    from swath.transport.ssh.login import LoginShell

    login = _log_in(parse_address(settings.host), configuration)
    volume = SshVolume(login, expander(login)("store", settings.store))
    store = Store(volume, login.name, remote=True)
    return StoreAccess(store, partial(LoginShell, login, volume.locate("")), login)


def expander(login: "Login | None") -> Expand:
    """Return what fills in `~` and variables in a path, on the machine that has the store."""
    if not login:
        return expand_here
    from swath.transport.ssh.agent import expand

    return lambda name, path: login.call(expand, name, path) if re.search("^~|[$]", path) else path


def check_backend(settings: Settings) -> None:
    if settings.host and settings.on in ("local", "aws", "google"):
        raise SwathError(
            f"on = {settings.on} has no use for host = {settings.host}, which leads to a cluster's "
            "scheduler. Name that with --on, or keep the host in a [profile.NAME]."
        )


def _log_in(address: Address, configuration: Configuration) -> "Login":
    """Log in once a process, however many runs it starts or looks at."""
    from swath.store.volumes.ssh import TRAVELLING_MODULES
    from swath.transport.ssh.login import Login

    named = (table.get("python") for table in configuration.backends.values())
    pythons = ["python3", *(python for python in named if isinstance(python, str))]
    key = os.getpid(), address
    with _logging_in:
        if key not in _logins or _logins[key].lost:
            _logins[key] = Login(address, pythons, TRAVELLING_MODULES, say)
        return _logins[key]
