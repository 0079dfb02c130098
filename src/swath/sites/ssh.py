"""This kind of site lies behind a login node: the store and the scheduler are reached by SSH."""

from functools import cached_property
from typing import cast

from swath.formats.manifest import Header
from swath.model.tasks import StoredFiles
from swath.sites.base import MODULES, Site
from swath.sites.transfer import TransferSite
from swath.store.files.folder import FolderFiles
from swath.store.files.ssh import SshFiles
from swath.store.layout import RunName
from swath.store.volumes.ssh import SshVolume


class SshSite(Site):
    """The nodes see the store, but nothing of this machine."""

    nodes_see_our_files = nodes_have_our_python = False

    @cached_property
    def files(self) -> StoredFiles:
        assert self.store.cache
        return SshFiles(self._volume, FolderFiles(self.store.cache), self.say)

    def chosen_python(self) -> str:
        return super().chosen_python() or "python3"

    def modules_path(self, run: RunName) -> str:
        return f"{run.folder}/{MODULES}"

    def adapt_header(self, header: Header) -> Header:
        # This machine's paths could name other things there.
        return header._replace(folder=self._volume.login.folder, python="", python_path=[])

    @property
    def _volume(self) -> SshVolume:
        return cast(SshVolume, self.store.volume)


class SshTransferSite(TransferSite, SshSite):
    """A scheduler behind a login node transfers files to nodes that see no store."""
