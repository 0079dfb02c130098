"""The nodes of a running workflow share one object for the run, and one for each task."""

import sys
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from swath.flow.background import Background
from swath.flow.files import File, Names
from swath.flow.keys.by_content import ContentStamps
from swath.flow.keys.clues import Clues
from swath.flow.keys.modules import Modules
from swath.flow.keys.stamps import Stamps
from swath.flow.keys.watching import FileWatch
from swath.flow.results.publishing import Publisher
from swath.flow.results.temporary import TemporaryFiles
from swath.formats.ownership import Guard
from swath.formats.spec import Pattern
from swath.model.configuration import Configuration
from swath.model.project import UNMOVED, Project
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.model.tasks import DriverLink, StoredFiles


class WorkflowRun:
    """Holds all that the nodes of one run share."""

    # It is set later. Nodes are made before there is a driver, so that a mistake leaves no run.
    link: DriverLink

    def __init__(
        self,
        configuration: Configuration,
        folder: str,
        files: StoredFiles,
        say: Callable[[str], None],
        reuse: bool,
        project: Project = UNMOVED,
        is_dry: bool = False,
    ) -> None:
        self.project = project
        self.configuration = configuration
        self.files = files
        self.say = say
        self.reuse = reuse
        self.is_dry = is_dry  # no task runs, and nothing is shown, published or stored
        self.guard = Guard(store=files.locate(""))
        self.stamps = Stamps(files.folder, self.guard, say, project)
        self.watch = FileWatch(self.stamps, files.published)
        self.modules = Modules(project)
        self.publisher = Publisher(folder, files, self.guard, self.stamps, lambda: self.link.wake())
        self.publisher.is_dry = is_dry
        self.reading = Background("read files", lambda: self.link.wake())
        self.by_content = ContentStamps(self.stamps, files.published, self.reading.stopping)
        self.publishes = False  # whether any step does
        self.has_temporary = False  # whether any step is
        self.temporary_files = TemporaryFiles()

    def pool_for(self, settings: Settings) -> str:
        return "" if settings.on == self.configuration.settings.on else settings.on


class FlowTask(Struct, gc=False):
    """Holds what a workflow knows of one task. A `Template` fills it in."""

    index: int
    position: bytes  # of its item, in source order
    item: Any
    arguments: dict[str, Any]  # those that the item gave
    digest: bytes  # of those arguments
    files: Sequence[File]  # in those arguments
    clues: Clues  # from those arguments
    key: bytes = b""
    names: Names = MappingProxyType({})
    patterns: Sequence[Pattern] = ()
    script: str = ""
    named: tuple[str, ...] = ()  # the paths of the project's scripts that it may run
    resources: tuple[Resources, ...] = ()
    is_plain: bool = False  # a call of which only its arguments are its own, and hold no file
    lineage: str = ""  # of its files, if it has to make them again


def show(data: bytes) -> None:
    if buffer := getattr(sys.stdout, "buffer", None):
        sys.stdout.flush()
        buffer.write(data)
        buffer.flush()
    else:  # a notebook's
        sys.stdout.write(data.decode(errors="replace"))
