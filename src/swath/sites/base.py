"""A site is a backend together with the way in which its nodes reach the store.

`Site` itself is the plain kind, where this machine and the nodes share a folder. Each other kind
is a subclass in a file of its own, which overrides what differs: the paths in the job script, the
fields of a manifest's header, what is sent ahead, and what is tidied away.
`sites.transfer` is an example. `_kind_of_site` in `api.session` chooses the class, and no other
code asks which it has.

That is all, unless the store itself lies somewhere new. Then, as for a bucket, it also needs a
`Volume` in `store/volumes/` that `Store.at` opens, a `StoredFiles` in `store/files/`, and a
`NodeStore` in `runner/storage/`.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from shlex import join, quote
from typing import Any, NamedTuple

from msgspec import Struct, field

from swath.backends.base import Backend
from swath.formats.causes import COULD_NOT_START, Cause
from swath.formats.manifest import CANCEL_NOTICE, Chain, Entry, Header, Kind
from swath.model.errors import StoreError
from swath.model.jobs import ArrayJob, ElementState, Limits, Phase
from swath.model.policy import Policy
from swath.model.project import Project
from swath.model.rules import Rule
from swath.model.settings import Settings
from swath.model.tasks import StoredFiles
from swath.state.arrays import Element
from swath.store.layout import RunName, Store
from swath.store.project import project_of
from swath.store.volumes.volume import Volume
from swath.transport.clock import Clock

MODULES = "modules.zip"  # the project's, for Python calls
_REPEAT_SECONDS = 600.0
_PULSE_SECONDS = 60.0
_LEAST_LAG_SECONDS = 5

Groups = Sequence[Iterable[Entry]]  # the tasks of each element


class JobFiles(NamedTuple):
    """These paths in the store hold what one array's job reads."""

    run: RunName
    driver: int  # the number of its journal
    array: int
    runner: str
    manifest: str
    offset: int

    @property
    def environment(self) -> str:
        """Return the file of the caller's variables, for a backend that has `own_variables`."""
        return self.run.environment(self.driver)

    @property
    def script(self) -> str:
        return f"{self.run.folder}/script-{self.array}"


class ScriptParts(NamedTuple):
    """These are the pieces of a job script that depend on the kind of site, as bash text."""

    before: list[str]  # lines that come first
    environment: str  # the path of that file
    folder: str
    start: str  # becomes the runner
    after_environment: Sequence[str] = ()
    give_up: str = f"exit {COULD_NOT_START}"
    needs_environment: bool = True
    python_trial: str = "-ISc 'import json, math, select, zlib; str.removeprefix'"  # new in 3.9


class Site(Struct, eq=False, dict=True):
    """A site whose nodes see the store and the caller's files. Making one writes nothing."""

    settings: Settings
    backend: Backend[Any]
    limits: Limits
    store: Store
    folder: str  # the caller's
    environment: Mapping[str, str]  # the caller's, or that of a login on the host
    clock: Clock
    say: Callable[[str], None]
    policy: Policy
    pools: Mapping[str, "Site"] = {}  # the sites of a run that starts here; its own name is ""
    rules: Sequence[Rule] = ()
    _said_at: dict[str, float] = field(default_factory=dict)
    _sent: set[str] = field(default_factory=set)

    nodes_see_our_files = True
    nodes_see_the_store = True
    nodes_have_our_python = True
    logs_show_at_once = True  # and a record costs no request of its own
    # What to make of an element that has left no word at all:
    silence_hint = ""
    unheard_of = ElementState(Phase.ENDED, "it left the queue before it started", Cause.CANCELLED)

    def say_now_and_then(self, text: str) -> None:
        """Tell the user of a condition that lasts, and is met again and again."""
        now = self.clock.now()
        if text not in self._said_at or now - self._said_at[text] > _REPEAT_SECONDS:
            self._said_at[text] = now
            self.say(text)

    @cached_property
    def project(self) -> Project:
        return project_of(self.store)

    @cached_property
    def files(self) -> StoredFiles:
        from swath.store.files.folder import FolderFiles

        return FolderFiles(self.store.volume, self.project)

    @property
    def files_to_send(self) -> StoredFiles | None:
        """Return the way to the nodes for the user's inputs, or None if they need none."""
        return None if self.nodes_see_our_files else self.files

    @property
    def script_volume(self) -> Volume:
        """Return the place for what only a scheduler reads: job scripts and environments."""
        return self.store.volume

    @property
    def pulse_seconds(self) -> float | None:
        """Return the longest that a live element's log stays silent, if that is bounded."""
        return self.policy.pulse_seconds or (_PULSE_SECONDS if self.logs_show_at_once else None)

    def node_lag(self) -> int:
        """Return the seconds for which a node may fail to see a new file in the store."""
        # This machine may be the file server, to which its folder is a local one.
        is_shared = self.logs_show_at_once and self.policy.records_can_lag
        return int(max(self.store_lag(), _LEAST_LAG_SECONDS)) if is_shared else 0

    def store_lag(self) -> float:
        """Return how long a runner's record can stay unseen here."""
        return self.store.volume.lag_seconds if self.policy.records_can_lag else 0.0

    def lost_records(self, element: Element, cause: Cause) -> bool:
        """Say whether a dead element took records with it that would tell whom to blame."""
        return False

    def chosen_python(self) -> str | None:
        """Return the runner's interpreter, or None for the caller's where the node has it."""
        python: str | None = self.backend.options.python
        return python

    def choice_of_python(self) -> list[str]:
        """Return the lines of bash that set `swath_python`."""
        if chosen := self.chosen_python():
            return [f"swath_python={quote(chosen)}"]
        return [
            f"swath_python={quote(sys.executable)}",
            '[ -x "$swath_python" ] || swath_python=python3',
        ]

    def shared_scratch(self, run: RunName) -> str:
        """Return where tasks get their folders with `scratch = false`, or "" for the node."""
        return self.store.volume.locate(f"{run.folder}/scratch")

    def modules_path(self, run: RunName) -> str | None:
        """Return where a node finds the project's modules, if it cannot see them in place."""
        return None

    def adapt_header(self, header: Header) -> Header:
        """Change the fields that differ from those for a shared folder."""
        return header

    def adapt_job(self, job: ArrayJob, chain: Chain | None, files: JobFiles) -> ArrayJob:
        """Change the fields that differ from those for a shared folder."""
        return job

    def script_parts(self, files: JobFiles, folder: str) -> ScriptParts:
        locate = self.store.volume.locate
        runner = quote(locate(files.runner))
        arguments = join([locate(""), files.run.logs, files.manifest, str(files.offset)])
        return ScriptParts(
            before=[f"swath_await {runner} || swath_fail 'this node does not see the store'"],
            environment=quote(locate(files.environment)),
            folder=quote(folder),
            start=start_runner(runner, f'{arguments} "$swath_index" "$swath_job"'),
        )

    def send(self, job: ArrayJob, header: Header, files: JobFiles, groups: Groups) -> ArrayJob:
        """Store what the job needs beside its manifest, and return the job as it is to leave."""
        if job.script_path or job.transfer:
            self.script_volume.replace(files.script, os.fsencode(job.script))
        self.send_modules(header, files.run)
        return job

    def send_modules(self, header: Header, run: RunName) -> None:
        if header.kind is Kind.CALL and (path := self.modules_path(run)):
            self._store_modules(path)

    def manifest_on_nodes(self, path: str, offset: int) -> tuple[str, int]:
        """Return the path and the offset at which a node finds a manifest."""
        return path, offset

    def announce_cancel(self, run: RunName, last_array: int) -> None:
        """Tell the elements up to this array that the next SIGTERM is no preemption."""
        if not self.limits.machine:
            with suppress(StoreError):
                self.store.volume.replace(f"{run.folder}/{CANCEL_NOTICE}", b"%d" % last_array)

    def tidy(self, run: RunName, keep: Collection[int]) -> None:
        """Remove what was stored for the scheduler's sake, but for the arrays to `keep`."""

    def remove_secrets(self, run: RunName, drivers: int) -> None:
        """Remove the files of the caller's variables, which may hold some."""
        for number in range(1, drivers + 1) if self.backend.own_variables is not None else ():
            self.script_volume.remove(run.environment(number))

    def _store_modules(self, path: str) -> None:
        from swath.sites.project_modules import archive

        if path not in self._sent:
            self.store.volume.replace(path, archive())
            self._sent.add(path)


def start_runner(runner: str, arguments: str) -> str:
    return f'exec "$swath_python" -I -S {runner} "$BASH" {arguments}'
