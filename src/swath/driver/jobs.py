"""This module stores all that an array's job needs, before the scheduler hears of it."""

from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from swath.formats.manifest import Header
from swath.model.errors import StoreError
from swath.model.jobs import ArrayJob
from swath.plan.decisions import Submit
from swath.runner.archive import Archive
from swath.sites import conda
from swath.sites.base import JobFiles, Site
from swath.sites.script import environment_script, make_header, make_job, setup_of
from swath.state import entries
from swath.state.arrays import Array
from swath.store.journal import printable
from swath.store.leases import Lease
from swath.store.spec_cache import SpecCache

_MANIFEST = "manifest-"


class JobWriter(Struct, dict=True):
    """This writes the runner, the environment, the manifests and the intents of one pool's jobs."""

    _site: Site
    _lease: Lease
    _specs: SpecCache
    _has_repaired: bool = False

    def write(self, submit: Submit) -> ArrayJob:
        """Store all that the job needs, and all that a later driver needs to find it."""
        site, lease, array = self._site, self._lease, submit.array
        header, files = self._write_manifest(submit)
        job = make_job(site, submit, header, files)
        job = site.send(job, header, files, [self._specs.entries(e.tasks) for e in array.elements])
        array.tag = job.tag
        lease.journal.add(self._intent(submit, files))
        lease.journal.flush(sync=True)
        lease.confirm()
        return job

    def write_handed(self, submit: Submit) -> entries.Intent:
        """Store all that lingering elements need for an array, and return its journal entry."""
        header, files = self._write_manifest(submit)
        self._site.send_modules(header, files.run)
        return self._intent(submit, files)

    def _write_manifest(self, submit: Submit) -> tuple[Header, JobFiles]:
        site, lease, array = self._site, self._lease, submit.array
        if submit.process.conda:
            conda.prepare(site, submit.process.conda)  # as a rule it is there by now
        manifest, groups = self._manifest(array), [element.tasks for element in array.elements]
        header = make_header(site, lease.run, lease.salt, submit)
        header = header._replace(notices_from=lease.notices.end)
        sync = not site.policy.shares_manifest
        offset = self._specs.write_manifest(manifest, header, groups, sync=sync)
        array.pulse_seconds = header.pulse_seconds
        files = JobFiles(lease.run, lease.number, array.number, self._runner, manifest, offset)
        return header, files

    def _intent(self, submit: Submit, files: JobFiles) -> entries.Intent:
        array, wanted = submit.array, submit.process.conda
        folder = printable(conda.folder_of(self._site, wanted)) if wanted else ""
        return entries.Intent(
            time=self._site.clock.time(),
            array=array.number,
            tag=array.tag,
            process=array.process,
            groups=[list(element.tasks) for element in array.elements],
            resources=array.resources,
            pack=array.pack,
            throttle=array.throttle,
            guessed=array.guessed,
            checked=array.checked,
            manifest=files.manifest,
            offset=files.offset,
            setup=list(map(printable, setup_of(self._site, submit.process))),
            retries=array.retries,
            pool=array.pool,
            pulse_seconds=array.pulse_seconds,
            avoid_hosts=list(array.avoid_hosts),
            lingers=array.lingers,
            job=array.job,
            places=list(array.places),
            conda=(printable(wanted.text), folder) if wanted else None,
        )

    def disarm(self, array: Array) -> None:
        """Remove an array's manifest, so that it can run no task if it still reaches the queue."""
        with suppress(StoreError):
            self._site.store.volume.remove(self._manifest(array))

    def highest_written(self) -> int:
        """Return the highest array that has a manifest of its own, and so may be in a queue."""
        names = self._site.store.volume.list(self._lease.run.folder)
        numbers = (name.removeprefix(_MANIFEST) for name in names)
        return max(map(int, filter(str.isdecimal, numbers)), default=0)

    def repair_runner(self) -> bool:
        """Say whether its archive was damaged and is now whole. Only once, so that a run ends."""
        store, archive = self._site.store, Archive()
        if self._has_repaired or not store.install(archive):
            return False
        self._has_repaired = True
        return store.has_whole(archive)

    def _manifest(self, array: Array) -> str:
        # Hand-overs are many and small, so those of one driver share a file.
        own = f"{self._lease.number}-handed" if array.places else array.number
        name = "local" if self._site.policy.shares_manifest else own
        return f"{self._lease.run.folder}/{_MANIFEST}{name}"

    @cached_property
    def _runner(self) -> str:
        """Store the runner and the caller's variables, and return the name of the runner."""
        site, archive = self._site, Archive()
        site.store.install(archive)
        if (own_variables := site.backend.own_variables) is not None:
            script = environment_script(site.environment, own_variables)
            site.script_volume.make_folder(self._lease.run.folder)
            site.script_volume.create(self._lease.run.environment(self._lease.number), [script])
        return archive.name
