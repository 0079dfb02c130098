"""On this kind of site the nodes see no store, so the scheduler carries files to and from them.

An element's own folder on its node stands for the store. What is transferred for an array lies in
one folder of the store, for as long as the array lives. Inputs are links there, under plain names
that cannot clash. The manifest is there in parts, so that an element gets little more than its own
slice.
"""

import os
import re
from collections.abc import Collection, Iterator
from shlex import join

from msgspec import structs

from swath.buckets import is_url
from swath.formats import spec
from swath.formats.causes import COULD_NOT_START, Cause
from swath.formats.manifest import Chain, Entry, Header, Kind, Layout
from swath.model.jobs import ArrayJob, ElementState, Phase, Transfer
from swath.sites.base import MODULES, Groups, JobFiles, ScriptParts, Site, start_runner
from swath.state.arrays import Element
from swath.store.layout import RunName
from swath.store.volumes.volume import Volume

_PART_BYTES = 512 * 1024
_COPY_BYTES = 1024 * 1024
_LONGEST_NAME = 40
_NODE_LOGS = "logs"
_NODE_WORK = "work"
# Outputs first, since a task's record says that they are safe.
_RETURNS = {"files": "../../../files", _NODE_LOGS: "../logs"}
_RECEIPTS = "receipts-"  # of each run that a detached one waits for
_PART = "manifest-"  # the one part of the manifest that an element gets
_OUTGOING = "outgoing-"
_FILES_STAY = (
    "with transfer = true, these tasks run in an empty folder on the node. "
    "What they print or return comes back, but files that they write do not."
)


class TransferSite(Site):
    """A node gets its files before its element starts, and returns its log when that has ended."""

    nodes_see_our_files = nodes_see_the_store = logs_show_at_once = False
    unheard_of = ElementState(Phase.ENDED, "its log never came back", Cause.LOST)

    def lost_records(self, element: Element, cause: Cause) -> bool:
        return element.started_at is None and cause is not Cause.LOST

    def shared_scratch(self, run: RunName) -> str:
        return ""

    def modules_path(self, run: RunName) -> str:
        return MODULES

    def adapt_header(self, header: Header) -> Header:
        header = super().adapt_header(header)
        if chain := header.chain:
            gates = [gate._replace(logs=f"{_RECEIPTS}{n}") for n, gate in enumerate(chain.gates)]
            chain = chain._replace(gates=gates)
        return header._replace(
            folder=_NODE_WORK,
            python=header.python and (self.backend.options.python or header.python),
            container=header.container and header.container._replace(cache=""),
            chain=chain,
            failure_claims=os.path.basename(header.failure_claims),
        )

    def adapt_job(self, job: ArrayJob, chain: Chain | None, files: JobFiles) -> ArrayJob:
        locate = self.store.volume.locate
        gates = chain.gates if chain else []
        receipts = {f"{_RECEIPTS}{n}": locate(gate.logs) for n, gate in enumerate(gates)}
        names = list(self._for_all(files))
        transfer = Transfer(locate(_outgoing_folder(files)), names, [], _RETURNS, receipts)
        return structs.replace(job, transfer=transfer)

    def script_parts(self, files: JobFiles, folder: str) -> ScriptParts:
        return ScriptParts(
            before=[
                # An element may run twice, and what it brings back must not replace an earlier log.
                'swath_store=$PWD swath_log="$HOSTNAME.$swath_job.$RANDOM$RANDOM"',
                f"mkdir -p -m 700 {join([*_RETURNS, _NODE_WORK])} || exit {COULD_NOT_START}",
                f'exec >"{_NODE_LOGS}/$swath_log.out" 2>&1',
            ],
            environment="./environment",
            after_environment=['[ -d "$HOME" ] || export HOME=$swath_store'],
            folder=folder,
            start=start_runner(
                '"$swath_store/runner.pyz"',
                f'"$swath_store" {_NODE_LOGS} "$swath_store"/{_PART}* 0 '
                '"$swath_index" "$swath_job" "$swath_log"',
            ),
        )

    def send(self, job: ArrayJob, header: Header, files: JobFiles, groups: Groups) -> ArrayJob:
        assert job.transfer
        volume, folder = self.store.volume, _outgoing_folder(files)
        volume.replace(files.script, os.fsencode(job.script))
        if header.scratch is None and _FILES_STAY not in self._said_at:
            self.say_now_and_then(_FILES_STAY)
        volume.make_folder(folder)
        inputs = _Inputs(volume, folder)
        by_element = []
        for number, part in enumerate(_parts(header, groups, inputs)):
            name = f"{_PART}{number}"
            lengths = [[len(entry.spec) for entry in part.get(n, ())] for n in range(len(groups))]
            entries = (entry for group in part.values() for entry in group)
            volume.create(f"{folder}/{name}", Layout(header, lengths).encode(entries))
            by_element += [[name, *inputs.by_element[index]] for index in part]
        for_all = self._for_all(files)
        if header.kind is Kind.CALL:
            for_all[MODULES] = f"{files.run.folder}/modules-{files.driver}.zip"
            self._store_modules(for_all[MODULES])
        volume.link(folder, for_all | inputs.links)
        for name in job.transfer.receipts:
            volume.make_folder(f"{folder}/{name}")
        names = [*for_all, *job.transfer.receipts]
        transfer = structs.replace(job.transfer, for_all=names, by_element=by_element)
        return structs.replace(job, transfer=transfer)

    def tidy(self, run: RunName, keep: Collection[int]) -> None:
        for name in self.store.volume.list(run.folder):
            number = name.removeprefix(_OUTGOING)
            if name != number and number.isdecimal() and int(number) not in keep:
                self.store.volume.remove_folder(f"{run.folder}/{name}")

    def _for_all(self, files: JobFiles) -> dict[str, str]:
        """Return the paths in the store that every element gets, by their names on the node."""
        paths = {"script": files.script, "runner.pyz": files.runner}
        if self.backend.own_variables is not None:
            paths["environment"] = files.environment
        return paths


class _Inputs:
    """This gathers the input files of one array."""

    def __init__(self, volume: Volume, folder: str) -> None:
        self.links: dict[str, str] = {}  # paths by name
        self.by_element: list[dict[str, None]] = []
        self._volume = volume
        self._folder = folder
        self._names: dict[tuple[str, int, int | None], str] = {}

    def send(self, data: bytes) -> bytes:
        """Give a task's inputs to the last element, and return its spec with their new names."""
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


def _parts(header: Header, groups: Groups, inputs: _Inputs) -> Iterator[dict[int, list[Entry]]]:
    """Cut the manifest into runs of elements, each with its entries."""
    part: dict[int, list[Entry]] = {}
    size = 0
    for index, group in enumerate(groups):
        inputs.by_element.append({})
        part[index] = [entry._replace(spec=inputs.send(entry.spec)) for entry in group]
        size += sum(len(entry.spec) for entry in part[index])
        if size >= max(_PART_BYTES, len(header.program)):  # every part repeats the program
            yield part
            part, size = {}, 0
    if part:
        yield part


def _outgoing_folder(files: JobFiles) -> str:
    return f"{files.run.folder}/{_OUTGOING}{files.array}"


def _goes_out(item: spec.Item) -> bool:
    return bool(item.path) and not is_url(item.path)
