"""The files that a scheduler takes with a job: its script, and all else where nodes see no store.

What is transferred for an array lies in one folder of the store, for as long as the array lives.
Inputs are links there, under plain names that cannot clash, whatever their own names are. The
manifest is there in parts, so that an element gets little more than its own slice.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from msgspec import structs

from swath.driver.context import Context
from swath.driver.script import (
    PART_PREFIX,
    JobFiles,
    files_for_all,
    outgoing_folder,
    script_path,
)
from swath.formats import spec
from swath.formats.manifest import Entry, Header, Layout
from swath.model.jobs import ArrayJob

_PART_BYTES = 512 * 1024
_LONGEST_NAME = 40

Groups = Sequence[Sequence[int]]


class Outgoing:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._volume = context.site.store.volume
        self._run = context.tenure.run

    def provide(self, job: ArrayJob, header: Header, groups: Groups, files: JobFiles) -> ArrayJob:
        """Write what the job names, and return it with the names of each element's own files."""
        if job.script_path or job.transfer:
            self._volume.replace(script_path(self._run, header.array), os.fsencode(job.script))
        if not job.transfer:
            return job
        self.tidy(keep=self._context.plan.arrays.keys() - {header.array})
        folder = outgoing_folder(self._run, header.array)
        self._volume.make_folder(folder)
        input_names: dict[str, str] = {}  # by path
        by_element = []
        for number, part in enumerate(self._parts(header, groups, input_names)):
            name = f"{PART_PREFIX}{number}"
            lengths = [[len(e.spec) for e in part.get(n, ((), ()))[0]] for n in range(len(groups))]
            entries = (entry for group, _ in part.values() for entry in group)
            self._volume.create(f"{folder}/{name}", Layout(header, lengths).encode(entries))
            by_element += [[name, *inputs] for _, inputs in part.values()]
        for_all = files_for_all(self._context.site, self._run, header.array, files)
        self._volume.link(folder, for_all | {name: path for path, name in input_names.items()})
        return structs.replace(job, transfer=structs.replace(job.transfer, by_element=by_element))

    def tidy(self, keep: Collection[int]) -> None:
        """Remove the folders of all arrays but these."""
        if not self._context.site.limits.transfers:
            return
        for name in self._volume.list(self._run.folder):
            number = name.rpartition("-")[2]
            if number.isdigit() and int(number) not in keep:
                folder = outgoing_folder(self._run, int(number))
                if folder == f"{self._run.folder}/{name}":
                    self._volume.remove_folder(folder)

    def _parts(
        self, header: Header, groups: Groups, input_names: dict[str, str]
    ) -> Iterator[dict[int, tuple[list[Entry], list[str]]]]:
        """Runs of elements, each with its entries and the names of its inputs."""
        context = self._context
        part, size = {}, 0
        for index, group in enumerate(groups):
            entries, inputs = [], {}
            for task in group:
                data, names = _with_node_names(context.shelf.get(task), input_names)
                attempt = context.plan.ledger.standing(task).attempt
                entries.append(Entry(task, context.indices[task], attempt, data))
                inputs.update(dict.fromkeys(names))
                size += len(data)
            part[index] = entries, list(inputs)
            if size >= max(_PART_BYTES, len(header.program)):  # every part repeats the program
                yield part
                part, size = {}, 0
        if part:
            yield part


def _with_node_names(data: bytes, known: dict[str, str]) -> tuple[bytes, list[str]]:
    """A task's spec with its input files where the node will have them, and their names there."""
    task = spec.decode(data)
    paths = [item.path for item in task.inputs if item.path]
    if not paths:
        return data, []
    for path in paths:
        if path not in known:  # the end of its own name shows in the scheduler's complaints
            own_name = re.sub(r"[^A-Za-z0-9._-]", "_", os.path.basename(path))
            known[path] = f"input-{len(known)}-{own_name[-_LONGEST_NAME:]}"
    inputs = [item._replace(path=known[item.path]) if item.path else item for item in task.inputs]
    return spec.encode(task._replace(inputs=inputs)), [known[path] for path in paths]
