"""What the driver and a backend say to each other."""

from collections.abc import Mapping, Sequence
from enum import Enum

from msgspec import Struct

from swath.formats.causes import Cause
from swath.model.resources import Resources


class QueueTimes(Struct, frozen=True):
    """In seconds. None means no limit."""

    default: float | None = None  # what a job gets if it names no time
    most: float | None = None


class Machine(Struct, frozen=True):
    cpus: int
    memory: int


class Limits(Struct, frozen=True):
    """What a site allows, and what its backend can do."""

    array_size: int  # most elements in one array
    jobs: int | None = None  # most elements queued or running
    queues: Mapping[str | None, QueueTimes] = {}  # None is the default queue
    throttles: bool = False  # it honours `ArrayJob.throttle`
    withdraws: bool = False  # it has `Backend.withdraw`
    machine: Machine | None = None  # elements start at once on this; it has `Backend.recall`
    transfers: bool = False  # nodes do not see the store, so it honours `ArrayJob.transfer`


class Transfer(Struct, frozen=True):
    """Files that the scheduler copies to an element's own folder, and back when it has ended.

    Names hold only letters, digits, dots, hyphens and underscores.
    """

    folder: str  # all that goes out lies here, or is linked here
    for_all: Sequence[str]  # the names of what every element gets; the first is the script
    by_element: Sequence[Sequence[str]]
    # Folders that come back, in this order, and where their content goes, relative to `folder`.
    returns: Mapping[str, str]


class ArrayJob(Struct, frozen=True):
    """One submission."""

    name: str  # for people; any text, which a backend fits to its scheduler's rules
    tag: str  # unique; a lower-case letter, then lower-case letters, digits and hyphens
    size: int
    resources: Resources  # of each element
    script: str  # for bash, starting with its #! line
    environment: Mapping[str, str]  # the caller's
    output_folder: str  # the scheduler's own output is appended to files named *.out here
    throttle: int | None = None  # most elements running at once
    script_path: str = ""  # where the script lies, if the backend has `script_as_file`
    transfer: Transfer | None = None


class Phase(Enum):
    PENDING = "pending"
    RUNNING = "running"
    BLOCKED = "blocked"  # it will never go on by itself, so the driver cancels it
    ENDED = "ended"
    UNREACHABLE = "unreachable"  # only its log can say whether it lives


class ElementState(Struct, frozen=True):
    """The scheduler's view of an element, which never says whether a task succeeded."""

    phase: Phase
    words: str = ""  # the scheduler's own, on why it waits, is blocked or ended
    cause: Cause | None = None  # for one that is blocked or ended, where the scheduler says
    notable: bool = False  # a wait that the user should hear of, such as a hold
