"""This module finds the pool for a process that has an `on` of its own.

A run has this machine and at most one scheduler. Its main pool has the name "", and the other has
its backend's name.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from swath.backends.registry import AUTO
from swath.model.configuration import Configuration
from swath.model.errors import SwathError
from swath.model.jobs import Machine
from swath.model.settings import Settings
from swath.sites.base import Site

_LOCAL = "local"


class Placer:
    """A placer opens the sites that a workflow's processes ask for, before any task leaves."""

    def __init__(self, site: Site, configuration: Configuration) -> None:
        self._site = site
        self._run = configuration.settings
        self._say: Callable[[str], None] = cache(site.say)

    def place(self, process: str, settings: Settings) -> Settings:
        """Return a process's settings, whose `on` is the run's own or else the name of its pool."""
        main, on = self._site, settings.on
        if on == self._run.on:
            return settings
        if on == main.settings.on or (on == AUTO and not main.limits.machine):
            return settings.replace(on=self._run.on)
        if on == _LOCAL and self._run.host:
            self._say(
                f"{process} has on = local, but its files are on {self._run.host}. "
                f"It goes to {main.settings.on} with the rest."
            )
            return settings.replace(on=self._run.on)
        try:
            site = main.pools[on]
            self._refuse_second_scheduler()
            settings = settings.replace(on=site.settings.on)
            return self._fitted(settings, site.limits.machine) if site.limits.machine else settings
        except SwathError as error:
            raise SwathError(f"{process} has on = {on}, but {error}") from None

    def _refuse_second_scheduler(self) -> None:
        sites = self._site.pools.values()
        if len(names := {each.settings.on for each in sites if not each.limits.machine}) > 1:
            raise SwathError(
                f"one run cannot use both {' and '.join(sorted(names))}. "
                "Keep to one scheduler, and local."
            )

    def _fitted(self, settings: Settings, machine: Machine) -> Settings:
        """Cut the run's own requests, which are meant for its scheduler, to this machine."""
        changes: dict[str, Any] = {}
        for name, unset in {"nodes": (None,), "pack": 1}.items():
            if getattr(settings, name) == getattr(self._run, name):
                changes[name] = unset
        for name in ("cpus", "memory"):
            wanted, most = getattr(settings, name), getattr(machine, name)
            cap = getattr(settings, f"max_{name}")
            if wanted == getattr(self._run, name):
                changes[f"max_{name}"] = min(cap or most, most)
            elif not callable(wanted) and min(max(wanted), cap or max(wanted)) > most:
                raise SwathError(f"asks for more {name} than this machine has.")
        return settings.replace(**changes)
