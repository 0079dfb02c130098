"""This module chooses each task's checkpoint: a new one, or one that an equal task has left.

A checkpoint belongs to one task of one run, so no two share it. It passes to a task of another run
only if that has the same key and may reuse results, and only once the first run has ended.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from swath.buckets import is_url
from swath.formats import spec
from swath.formats.manifest import Kind
from swath.model.errors import StoreError, SwathError
from swath.model.tasks import Task
from swath.model.units import format_time
from swath.sites.base import Site
from swath.store import leases
from swath.store.checkpoints import (
    Home,
    Owner,
    Standing,
    homes_in,
    runs_by_salt,
    standing_of,
    take_over,
)
from swath.store.layout import RunName


class Checkpoints:
    """This names the checkpoints of one run's tasks. It reads the store only if a task has one."""

    def __init__(self, site: Site, lease: leases.Lease, *, detached: bool = False) -> None:
        self._site = site
        self._volume = site.store.volume
        self._lease = lease
        self._detached = detached
        self._standings: dict[bytes, dict[Home, Standing]] = {}  # of those not yet given, by key
        self._has_ended: dict[RunName, bool] = {}
        self._to_remove: dict[int, str] = {}  # by task, if it succeeds

    def for_new(self, first: int, tasks: Sequence[Task], specs: Sequence[bytes]) -> Sequence[bytes]:
        """Add their checkpoints to the specs of tasks of one process, numbered from `first`."""
        if not (tasks and tasks[0].process.settings.checkpoint):
            return specs
        found: dict[int, spec.Checkpoint] = {}
        # Of equal tasks, each first gets the checkpoint of the one that stood in its place.
        for anywhere in (False, True):
            for number, task in enumerate(tasks, first):
                if number not in found and (older := self._from_older(task, number, anywhere)):
                    found[number] = older
        return [
            self._add(data, task, number, found.get(number) or self._new(task, number))
            for number, (task, data) in enumerate(zip(tasks, specs, strict=True), first)
        ]

    def for_inherited(self, number: int, task: Task, data: bytes) -> bytes:
        """Add the checkpoint that an earlier driver of this run gave the task."""
        if not task.process.settings.checkpoint:
            return data
        return self._add(data, task, number, self._own(task, number) or self._new(task, number))

    def note_success(self, number: int, task: Task) -> None:
        """Hear of an inherited success, whose checkpoint an earlier driver may have left."""
        if task.process.settings.checkpoint and (own := self._own(task, number)):
            self._to_remove[number] = own.home

    def remove(self, succeeded: Iterable[int]) -> None:
        """Remove those that no runner will. The successes must be in the journal."""
        homes = [self._to_remove.pop(n, "") for n in succeeded] if self._to_remove else []
        if any(homes):
            self._lease.journal.flush(sync=True)
        for home in filter(None, homes):
            with suppress(StoreError):  # `swath clean` removes what is left
                self._volume.remove_folder(home)

    def _add(self, data: bytes, task: Task, number: int, checkpoint: spec.Checkpoint) -> bytes:
        checkpoint = checkpoint._replace(place=task.place)
        if callable(task.process.settings.check):
            checkpoint = checkpoint._replace(kept=True)
            self._to_remove[number] = checkpoint.home
        if self._detached:
            backend = self._site.backend
            checkpoint = checkpoint._replace(
                time_left=backend.time_left_in_script, requeue=backend.requeue_in_script
            )
        return spec.encode(spec.decode(data)._replace(checkpoint=checkpoint))

    def _new(self, task: Task, number: int) -> spec.Checkpoint:
        return spec.Checkpoint(Home.of(task.key, Owner(self._lease.salt, number)).path)

    def _own(self, task: Task, number: int) -> spec.Checkpoint | None:
        standings = self._of_key(task.key)
        for home, standing in standings.items():
            if standing.owner == (self._lease.salt, number):
                del standings[home]
                return spec.Checkpoint(home.path, standing.owners)
        return None

    def _from_older(self, task: Task, number: int, anywhere: bool) -> spec.Checkpoint | None:
        """Take over an older checkpoint, or else have a new one replace it."""
        standings = self._of_key(task.key)
        fitting = [home for home in standings if anywhere or task.place in standings[home].saved]
        replaces = []
        for home in sorted(fitting, key=lambda home: self._preference(standings[home])):
            standing = standings.pop(home)
            if not self._is_left(standing, task):
                continue
            if not task.reuse:
                if standing.saved and task.process.kind is Kind.COMMAND:
                    self._site.say_now_and_then(
                        "an earlier run left checkpoints of these tasks, but they start anew. To "
                        "go on from there, stop this run before it saves its own, and use --resume."
                    )
                replaces.append(standing.next_mark(home))
            elif take_over(self._volume, home, standing, Owner(self._lease.salt, number)):
                if standing.saved:
                    self._site.say_now_and_then("tasks go on from an earlier run's checkpoints.")
                return spec.Checkpoint(home.path, standing.owners + 1)
        return self._new(task, number)._replace(replaces=replaces) if replaces else None

    def _preference(self, standing: Standing) -> tuple[bool, int]:
        """Any would be right, but the earliest run's has probably got the furthest."""
        return not standing.saved, self._order.get(standing.owner.salt if standing.owner else 0, 0)

    def _is_left(self, standing: Standing, task: Task) -> bool:
        """Say whether a checkpoint's owner will not come back for it."""
        if not standing.owner:
            return False
        # This run's own is that of a cancelled task, since the others have been inherited.
        run = self._runs.get(standing.owner.salt)
        if run is None or run == self._lease.run:
            return True
        if run not in self._has_ended:
            site = self._site
            status = leases.driver_status(site.store, run, site.clock.time(), leases.this_host())
            self._has_ended[run] = status.life is leases.Life.ENDED
        if task.reuse and standing.saved and not self._has_ended[run]:
            self._site.say_now_and_then(
                f"run {run} has checkpoints of these tasks and has not ended, so they start anew. "
                f"To go on from there, stop this run, and first end that one: swath cancel {run}"
            )
        return self._has_ended[run]

    def _of_key(self, key: bytes) -> dict[Home, Standing]:
        if key and (homes := self._homes.pop(key, None)):
            self._standings[key] = {home: standing_of(self._volume, home) for home in homes}
        return self._standings.get(key, {})

    @cached_property
    def _homes(self) -> dict[bytes, list[Home]]:
        """Return those that were there before this driver's tasks made any, by key."""
        by_key = defaultdict(list)
        for home in homes_in(self._volume):
            by_key[home.key].append(home)
        return by_key

    @cached_property
    def _runs(self) -> dict[int, RunName]:
        return runs_by_salt(self._site.store)

    @cached_property
    def _order(self) -> dict[int, int]:
        return {salt: position for position, salt in enumerate(self._runs)}


def check_site(site: Site) -> None:
    if site.limits.transfers and not is_url(site.store.volume.locate("")):
        raise SwathError(
            "checkpoint needs a store that the nodes can reach while they run, and with transfer "
            "= true they have none. Give a bucket, as in --store s3://BUCKET/swath, or use a "
            "shared folder with transfer = false."
        )


def outlasts_elements(site: Site) -> bool:
    """Say whether a detached task can go on from its checkpoint in a later element."""
    return bool(site.backend.time_left_in_script and site.backend.requeue_in_script)


def warn_of_last_element(site: Site, element_seconds: float | None) -> None:
    """Say before a detached run is queued how far its checkpoints can take it."""
    if not (outlasts_elements(site) or site.limits.machine):
        limit = format_time(element_seconds) if element_seconds else "the queue's limit"
        site.say(
            f"an element cannot requeue itself on {site.settings.on}, so a detached task goes on "
            f"from its checkpoint only until its element ends, after {limit}. To go further, "
            "wait for the run, and then give the same command to swath map --resume."
        )
