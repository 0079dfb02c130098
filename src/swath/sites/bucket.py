"""This kind of site keeps its store in a bucket, from which the nodes fetch all by themselves."""

import os
from functools import cached_property
from shlex import quote
from typing import cast

from msgspec import structs

from swath.formats.causes import Cause
from swath.formats.manifest import Chain, Header
from swath.model.jobs import ArrayJob, Transfer
from swath.model.tasks import StoredFiles
from swath.sites.base import MODULES, Groups, JobFiles, ScriptParts, Site
from swath.state.arrays import Element
from swath.store.layout import RunName
from swath.store.volumes.bucket import BucketVolume
from swath.store.volumes.volume import Volume


class BucketSite(Site):
    """A node uses the caller's folder and environment if it has them, and needs neither."""

    nodes_see_our_files = nodes_have_our_python = logs_show_at_once = False
    silence_hint = (
        "It left no word in the bucket. A node needs credentials, a way to the bucket, "
        "and a Python with obstore (pip install obstore)."
    )

    @cached_property
    def files(self) -> StoredFiles:
        from swath.store.files.bucket import BucketFiles
        from swath.store.files.folder import FolderFiles

        cache = FolderFiles(self.script_volume)
        return BucketFiles(self._bucket, cache, nodes_see_us=self.nodes_see_our_files)

    @property
    def script_volume(self) -> Volume:
        """Return a folder on this machine, since an environment must not go to a bucket."""
        assert self.store.cache
        return self.store.cache

    def lost_records(self, element: Element, cause: Cause) -> bool:
        # Records leave in batches, and the last one dies with the element.
        return bool(element.begun) and element.ended_at is None and element.held > 1

    def shared_scratch(self, run: RunName) -> str:
        return ""

    def modules_path(self, run: RunName) -> str | None:
        return None if self.nodes_see_our_files else f"{run.folder}/{MODULES}"

    def manifest_on_nodes(self, path: str, offset: int) -> tuple[str, int]:
        return self._bucket.segment_at(path, offset), 0

    def adapt_job(self, job: ArrayJob, chain: Chain | None, files: JobFiles) -> ArrayJob:
        transfer = None
        if self.backend.script_as_file:
            paths = [files.script] + [files.environment] * (self.backend.own_variables is not None)
            names = list(map(os.path.basename, paths))
            transfer = Transfer(self.script_volume.locate(files.run.folder), names, [], {})
        return structs.replace(job, output_folder="", transfer=transfer)

    def script_parts(self, files: JobFiles, folder: str) -> ScriptParts:
        from swath.sites.bucket_script import opening

        manifest, _ = self.manifest_on_nodes(files.manifest, files.offset)
        environment = quote(self.script_volume.locate(files.environment))
        if self.backend.script_as_file:  # it came along with the script
            environment = f"./{os.path.basename(files.environment)}"
        return ScriptParts(
            before=opening(self._bucket, files.run.logs, manifest, self.choice_of_python()),
            environment=environment,
            folder=f'{quote(folder)} 2>/dev/null || cd "$swath_tmp/work"',
            start=f"swath_start {quote(files.runner)}",
            give_up="swath_start ''",
            needs_environment=False,
            python_trial="-c 'import obstore'",
        )

    def send(self, job: ArrayJob, header: Header, files: JobFiles, groups: Groups) -> ArrayJob:
        if job.script_path or header.container:  # images are kept there too
            self.script_volume.make_folder(files.run.folder)
        return super().send(job, header, files, groups)

    @property
    def _bucket(self) -> BucketVolume:
        return cast(BucketVolume, self.store.volume)


class LocalBucketSite(BucketSite):
    """The store is a bucket, but the tasks run on this machine."""

    nodes_see_our_files = nodes_have_our_python = True
