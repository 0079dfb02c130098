"""These are the entries of a journal: what a driver was given, what it submitted, and what won.

Stores hold the names of these classes and fields, and the order of the fields of `Attempt`,
`Place` and `Wait`. A reader ignores fields that it does not know, so a new one needs a default.
"""

from typing import NamedTuple

from msgspec import Struct, field

from swath.formats.causes import Cause
from swath.model.origins import Origins
from swath.model.resources import Resources


class _Entry(Struct, frozen=True, tag=True, omit_defaults=True):
    """Each entry is stored with the name of its class."""


class Claim(_Entry, frozen=True):
    """A driver begins its journal by saying who it is."""

    version: int
    time: float
    host: str
    pid: int
    salt: int  # of the run's logs
    backend: str
    title: str
    folder: str
    reuses: bool = True  # whether it may take results from earlier runs
    process: str = ""  # tells the driver from a later process with its pid, by no clock
    turn: float = 0.0  # stands for `time` in the order of runs, if that is before an earlier run's
    pools: list[str] = []  # the other backends, on which some processes run


class Graph(_Entry, frozen=True):
    """This lists a workflow's processes, upstream first, each with those that feed it."""

    feeders: dict[str, list[str]]
    is_partial: bool = False  # `--until` left some of the workflow out
    forced: list[str] = []  # the processes that `--force` reaches


class Beat(_Entry, frozen=True):
    """The driver was alive at this time."""

    time: float


class Tasks(_Entry, frozen=True):
    """Tasks of one process get the numbers from `first` on."""

    time: float
    first: int
    process: str
    indices: list[int]
    keys: bytes  # one after another; empty for tasks that have none
    places: list[int]  # which tell equal keys apart: see `Task.place`
    origins: Origins | None = None  # of a workflow's tasks that are not reused, which come last


class Place(NamedTuple):
    """An element takes over this index of a job, from the idle execution that has it."""

    job_index: int
    execution: int
    array: int
    element: int


class Intent(_Entry, frozen=True):
    """An array is about to be submitted, or handed to elements that linger.

    This is safe on disk before the scheduler or an element hears of it.
    """

    time: float
    array: int
    tag: str
    process: str
    groups: list[list[int]]
    resources: Resources  # of each task
    pack: int
    throttle: int | None
    guessed: bool  # its groups were cut before any task had been measured
    checked: bool  # a success counts only once a function in the driver has passed it
    manifest: str
    offset: int
    setup: list[str] = []
    retries: int = 0  # of each task
    pool: str = ""  # empty for the run's main one
    pulse_seconds: float | None = None  # its elements log something at least this often
    avoid_hosts: list[str] = []  # on these they hand back all their tasks
    conda: tuple[str, str] | None = None  # the setting, and the environment's folder
    lingers: bool = False
    job: str = ""  # if it is handed to elements of this job
    places: list[Place] = []  # which those are


class Accepted(_Entry, frozen=True):
    """The scheduler has the array, under this id."""

    array: int
    job: str


class Refused(_Entry, frozen=True):
    """The array was not queued."""

    array: int


class Withdrawing(_Entry, frozen=True):
    """The array's pending elements are about to be taken out of the queue."""

    array: int


class Withdrawn(_Entry, frozen=True):
    """These elements were taken out of the queue before they started."""

    array: int
    elements: list[int]


class Died(_Entry, frozen=True):
    """These elements are gone, and the blame has been shared out."""

    elements: list[tuple[int, int]]  # array and index
    released: list[tuple[int, int]] = []  # these live on, on a bad host, but hold no task


class Attempt(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One attempt of a task has ended."""

    task: int
    attempt: int
    log: int  # a position in `Attempts.logs`
    offsets: list[int]  # of the records that hold its output; empty if it left none
    seconds: float
    exit_code: int | None
    cause: Cause | None = None
    message: str = ""
    next: tuple[int, int, bool, int] | None = None  # its `RetryState` if it runs again
    host: str = ""  # of a failure


class Attempts(_Entry, frozen=True):
    """These verdicts were reached in one step."""

    logs: list[tuple[str, int]]  # path and salt
    attempts: list[Attempt]
    reused: bool = False  # these are successes of earlier runs


class Wait(Struct, frozen=True, array_like=True):
    """A detached run waits for this other run."""

    run: tuple[str, int]  # stem and serial
    paired: bool  # task by task; otherwise for all of it


class Detached(_Entry, frozen=True):
    """All is queued, and no driver will watch it. This ends the submitter's journal."""

    time: float
    tasks: int
    retries: int  # which happen in place
    waits: list[Wait]
    jobs: list[str]  # that it waits for too, and that are not swath's
    # Why none of it was queued, if what it waits for had already failed.
    cancel_reason: str = field(name="doom")
    # The runs, by stem and serial, and the other jobs that need only have ended.
    after_any: list[tuple[str, int]] = []
    after_any_jobs: list[str] = []


class End(_Entry, frozen=True):
    """No job of the run is left. Without this entry, a run is live or waits to be adopted."""

    time: float
    how: str  # finished, interrupted, stopped or, if it was detached, cancelled
    reason: str = ""
    polls: int = 0  # the last driver's status calls
    ignored: int = 0  # of the failed tasks, those with on_error = "ignore"


Entry = (
    Claim
    | Graph
    | Beat
    | Tasks
    | Intent
    | Accepted
    | Refused
    | Withdrawing
    | Withdrawn
    | Died
    | Attempts
    | Detached
    | End
)
