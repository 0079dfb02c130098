"""The files that a scheduler takes with a job: its script, and all else where nodes see no store.

What is transferred for an array lies in one folder of the store, for as long as the array lives.
Inputs are links there, under plain names that cannot clash, whatever their own names are. The
manifest is there in parts, so that an element gets little more than its own slice.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from msgspec import structs

from swath.buckets import is_url
from swath.driver.context import Context, Site
from swath.driver.script import (
    MODULES,
    PART_PREFIX,
    JobFiles,
    files_for_all,
    outgoing_folder,
    script_path,
)
from swath.formats import spec
from swath.formats.manifest import Entry, Header, Kind, Layout
from swath.model.jobs import ArrayJob
from swath.store.layout import RunName
from swath.store.volumes.volume import Volume

_PART_BYTES = 512 * 1024
_COPY_BYTES = 1024 * 1024
_LONGEST_NAME = 40

Groups = Sequence[Sequence[int]]


def _goes_out(item: spec.Item) -> bool:
    return bool(item.path) and not is_url(item.path)


class _Inputs:
    """The input files of one array."""

    def __init__(self, volume: Volume, folder: str) -> None:
        self.links: dict[str, str] = {}  # paths by name
        self.by_element: list[dict[str, None]] = []
        self._volume = volume
        self._folder = folder
        self._names: dict[tuple[str, int, int | None], str] = {}

    def send(self, data: bytes) -> bytes:
        """Add a task's to the last element's, and return its spec with their names on the node."""
        task = spec.decode(data)
        if not any(item.path for item in task.inputs):
            return data
        inputs = [spec.Item(i.name, self._name(i)) if _goes_out(i) else i for i in task.inputs]
        self.by_element[-1].update((item.path, None) for item in inputs if _goes_out(item))
        return spec.encode(task._replace(inputs=inputs))

    def _name(self, item: spec.Item) -> str:
        key = item.path, item.start, item.length
        if key not in self._names:
            # The end of its own name shows in the scheduler's complaints.
            own_name = re.sub(r"[^A-Za-z0-9._-]", "_", os.path.basename(item.path))
            name = self._names[key] = f"input-{len(self._names)}-{own_name[-_LONGEST_NAME:]}"
            if item.length is None:
                self.links[name] = item.path
            else:  # a copy, or the whole file would go out for each of its ranges
                end = item.start + item.length
                pieces = (
                    self._volume.read(item.path, start, min(_COPY_BYTES, end - start))
                    for start in range(item.start, end, _COPY_BYTES)
                )
                self._volume.create(f"{self._folder}/{name}", pieces)
        return self._names[key]


class TransferFiles:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._volume = context.site.store.script_volume
        self._run = context.lease.run
        self._warned = self._modules_sent = False

    def provide(self, job: ArrayJob, header: Header, groups: Groups, files: JobFiles) -> ArrayJob:
        """Write what the job names, and return it with the names of each element's own files."""
        bucket = self._context.site.store.bucket
        if bucket and (job.script_path or header.container):  # images are kept there too
            self._volume.make_folder(self._run.folder)
        if job.script_path or job.transfer:
            self._volume.replace(script_path(self._run, header.array), os.fsencode(job.script))
        if header.kind is Kind.CALL and not self._context.site.limits.transfers:
            self._send_modules()
        if bucket or not job.transfer:
            return job
        if header.scratch is None and not self._warned:
            self._warned = True
            self._context.site.say(
                "with transfer = true, these tasks run in an empty folder on the node. "
                "What they print or return comes back, but files that they write do not."
            )
        tidy(self._context.site, self._run, keep=self._context.plan.arrays.keys() - {header.array})
        folder = outgoing_folder(self._run, header.array)
        self._volume.make_folder(folder)
        inputs = _Inputs(self._volume, folder)
        by_element = []
        for number, part in enumerate(self._parts(header, groups, inputs)):
            name = f"{PART_PREFIX}{number}"
            lengths = [[len(entry.spec) for entry in part.get(n, ())] for n in range(len(groups))]
            entries = (entry for group in part.values() for entry in group)
            self._volume.create(f"{folder}/{name}", Layout(header, lengths).encode(entries))
            by_element += [[name, *inputs.by_element[index]] for index in part]
        for_all = files_for_all(self._context.site, self._run, header.array, files)
        if header.kind is Kind.CALL:
            for_all[MODULES] = self._modules
        self._volume.link(folder, for_all | inputs.links)
        for name in job.transfer.receipts:
            self._volume.make_folder(f"{folder}/{name}")
        names = [*for_all, *job.transfer.receipts]
        transfer = structs.replace(job.transfer, for_all=names, by_element=by_element)
        return structs.replace(job, transfer=transfer)

    def _parts(
        self, header: Header, groups: Groups, inputs: _Inputs
    ) -> Iterator[dict[int, list[Entry]]]:
        """Runs of elements, each with its entries."""
        context = self._context
        part: dict[int, list[Entry]] = {}
        size = 0
        for index, group in enumerate(groups):
            part[index] = []
            inputs.by_element.append({})
            for task in group:
                data = inputs.send(context.spec_cache.get(task))
                attempt = context.plan.ledger.standing(task).attempt
                part[index].append(Entry(task, context.indices[task], attempt, data))
                size += len(data)
            if size >= max(_PART_BYTES, len(header.program)):  # every part repeats the program
                yield part
                part, size = {}, 0
        if part:
            yield part

    def _send_modules(self) -> None:
        from swath.driver.project_modules import archive

        if self._context.site.is_remote and not self._modules_sent:
            self._context.site.store.volume.replace(f"{self._run.folder}/{MODULES}", archive())
            self._modules_sent = True

    @cached_property
    def _modules(self) -> str:
        from swath.driver.project_modules import archive

        path = f"{self._run.folder}/modules-{self._context.lease.number}.zip"
        self._volume.replace(path, archive())
        return path


def tidy(site: Site, run: RunName, keep: Collection[int]) -> None:
    """Remove the folders of all arrays but these."""
    if not site.limits.transfers:
        return
    for name in site.store.script_volume.list(run.folder):
        number = name.rpartition("-")[2]
        if number.isdigit() and int(number) not in keep:
            folder = outgoing_folder(run, int(number))
            if folder == f"{run.folder}/{name}":
                site.store.script_volume.remove_folder(folder)
