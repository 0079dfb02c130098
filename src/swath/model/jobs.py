"""This module has what the driver and a backend say to each other."""

from collections.abc import Mapping, Sequence
from enum import Enum

from msgspec import Struct

from swath.formats.causes import Cause
from swath.model.resources import Resources


class QueueTimes(Struct, frozen=True):
    """These are one queue's time limits, in seconds. None means no limit."""

    default: float | None = None  # what a job gets if it names no time
    most: float | None = None


class Machine(Struct, frozen=True):
    """This is the size of one machine."""

    cpus: int
    memory: int
    gpus: int = 0


class Caps(Struct, frozen=True):
    """A site lets one element ask for this much, given its queue, account and options.

    None means that no limit is known.
    """

    default_time: float | None = None  # what it gets if it names no time
    time: float | None = None
    cpus: int | None = None  # on one node, as are the next two
    memory: int | None = None
    gpus: int | None = None
    jobs: int | None = None  # such elements, queued or running at once
    running: int | None = None  # such elements, running at once
    least: Machine | None = None  # an element that asks for less, on one node, never starts
    node: Machine | None = None  # the most common one that it could get
    whole_nodes: bool = False  # it gets a whole node, however little it asks for
    seems_over: bool = False  # the request breaks a limit, unless the site moves or exempts it
    set_by: Mapping[str, str] = {}  # by the name of a field, words such as "the QOS 'brief'"
    notes: Sequence[str] = ()  # for people: the limits that no other field shows


class Limits(Struct, frozen=True):
    """This says what a site allows, and what its backend can do."""

    array_size: int  # most elements in one array
    jobs: int | None = None  # most elements queued or running
    queues: Mapping[str | None, QueueTimes] = {}  # None is the default queue
    throttles: bool = False  # it honours `ArrayJob.throttle`
    withdraws: bool = False  # it has `Backend.withdraw`
    chains: bool = False  # it honours `ArrayJob.after`
    lags: bool = False  # it may call an element pending that has run, and it never requeues one
    machine: Machine | None = None  # elements start at once on this; it has `Backend.recall`
    transfers: bool = False  # nodes do not see the store, so it honours `ArrayJob.transfer`
    spans_nodes: bool = False  # it honours `Resources.nodes`
    gives_whole_nodes: bool = False  # it honours `Resources.whole_node`


class Transfer(Struct, frozen=True):
    """The scheduler copies these files to an element's own folder, and back when it has ended.

    Names hold only letters, digits, dots, hyphens and underscores.
    """

    folder: str  # all that goes out lies here, or is linked here
    for_all: Sequence[str]  # the names of what every element gets; the first is the script
    by_element: Sequence[Sequence[str]]
    # Folders that come back, in this order, and where their content goes, relative to `folder`.
    # With a store in a bucket there are none, and no element has files of its own.
    returns: Mapping[str, str]
    # Folders among `for_all` that are yet to be filled, just before an element starts, with the
    # receipts (see `formats.receipts`) that lie in these folders by then.
    receipts: Mapping[str, str] = {}


class Until(Enum):
    """This says what a dependency waits for.

    The scheduler only keeps the order. On the node, the runner looks up which tasks succeeded and
    cancels what depends on the others. So an element may start later than asked, or in spite of
    a failure, but never too early. And none may stay in the queue for ever.
    """

    END = "end"  # of every element, however it ends
    SUCCESS = "success"  # of every element. After a failure it is best removed unstarted
    PARTNER = "partner"  # the end, however it comes, of the same index in an array of equal size
    OTHERS_SUCCESS = "other's success"  # of a job that is not swath's, which no runner can look up


class Dependency(Struct, frozen=True):
    """An array must wait for this other job."""

    job: str  # it was queued or running a moment ago
    until: Until


class Fate(Enum):
    """This says what has become of a whole job that swath did not submit."""

    LIVE = "live"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"  # there never was such a job, or the scheduler has forgotten it


class ArrayJob(Struct, frozen=True):
    """This is one submission, as a backend gets it."""

    name: str  # for people; any text, which a backend fits to its scheduler's rules
    tag: str  # unique; a lower-case letter, then lower-case letters, digits and hyphens
    size: int
    resources: Resources  # of each element
    script: str  # for bash, starting with its #! line
    environment: Mapping[str, str]  # the caller's
    # The scheduler's own output is appended to files named *.out here. It is empty if the store is
    # a bucket: that output is then discarded, as the script itself reports what goes wrong.
    output_folder: str
    throttle: int | None = None  # most elements running at once
    # No driver will clear away what is stuck, or resubmit what is lost. An element of such a job
    # exits with 1 if none of its tasks succeeded.
    detached: bool = False
    after: Sequence[Dependency] = ()  # all must hold. At most one is `Until.PARTNER`
    script_path: str = ""  # where the script lies, if the backend has `script_as_file`
    transfer: Transfer | None = None
    container: str | None = None  # the runner starts it, unless the backend `runs_the_container`
    container_options: Sequence[str] = ()
    avoid: Sequence[str] = ()  # nodes to keep it off, as `Backend.nodes_to_avoid` named them
    pack: int = 1  # tasks that an element runs at once, which `resources` already covers


class Phase(Enum):
    """An element is in one of these phases, in the scheduler's view."""

    PENDING = "pending"
    RUNNING = "running"
    BLOCKED = "blocked"  # it will never go on by itself, so the driver cancels it
    ENDED = "ended"
    UNREACHABLE = "unreachable"  # only its log can say whether it lives


class ElementState(Struct, frozen=True):
    """This is the scheduler's view of an element, which never says whether a task succeeded."""

    phase: Phase
    words: str = ""  # the scheduler's own, on why it waits, is blocked or ended
    cause: Cause | None = None  # for one that is blocked or ended, where the scheduler says
    notable: bool = False  # a wait that the user should hear of, such as a hold
    lasting: bool = False  # no such element could start, as when its image does not exist
    host: str = ""  # the host name of the node on which it runs or last ran, if that is known
    suspended: bool = False  # it counts as running, but the scheduler has stopped its processes
    host_failed: bool = False  # it ended since its node did, which the scheduler noticed only later
    requeued: bool = False  # the scheduler has put it back in the queue, now or earlier
