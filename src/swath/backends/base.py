"""This module defines what the driver needs from a scheduler: a few operations on whole arrays.

To add a scheduler, subclass `Backend`. Set `index_in_script` and `job_in_script`, and write the six
abstract methods; all else has a default. Another package then names its class under the entry point
`swath.backends`. A backend in swath itself is listed in `registry.py` instead, also among those
that `auto` tries. If it works through commands it starts from `grid.GridBackend`.
docs/backends/writing.md has a whole example.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, TypeVar

from msgspec import Struct

from swath.formats.manifest import Signals
from swath.model.errors import SchedulerError
from swath.model.jobs import ArrayJob, Caps, ElementState, Fate, Limits
from swath.model.resources import Resources
from swath.model.units import parse_time
from swath.transport.shell import DEFAULT_TIMEOUT_SECONDS, Transport

States = dict[str, dict[int, ElementState]]  # by job id, then by element


class BackendOptions(Struct, frozen=True, kw_only=True):
    """These are the settings under [backend.NAME]. A backend adds its own in a subclass."""

    python: str | None = None  # the runner's interpreter on the nodes
    command_timeout: str | None = None  # how long a scheduler's command may take


def timeout_seconds(options: BackendOptions) -> float:
    timeout = options.command_timeout
    return parse_time(timeout) if timeout else DEFAULT_TIMEOUT_SECONDS


OptionsT = TypeVar("OptionsT", bound=BackendOptions)


class Backend(ABC, Generic[OptionsT]):
    """A backend builds one scheduler's commands and parses its replies.

    Elements count from 0 here, whatever the scheduler does. A job id is any text.

    Every operation may raise `SchedulerError` for a lasting refusal, which ends the run, or
    `SchedulerBusy` for a passing one, after which it is tried again. `submit` must raise
    `SchedulerUnclear` unless it is sure that nothing was queued; the driver then calls `find`.

    Once `limits` has returned, the driver calls the operations and `explain` from a background
    thread, one at a time. The exception is a call that hangs: after Ctrl-C the driver gives it up,
    and others then follow while it may still be running. The calls to `local`, which cannot hang,
    are made on the driver's own thread. That thread may call `check`, `caps`, `signals`,
    `alert` and `describe` at any time, so those must not rely on state that the others change.

    A backend may not install signal handlers, or tie a process's life to the thread that started
    it. swath may exit with a call in flight, so any thread that a backend starts must be a daemon.
    """

    options_type: ClassVar[type[BackendOptions]] = BackendOptions

    # Bash text that gives, inside an element, its index from 0 and the scheduler's id for it.
    index_in_script: ClassVar[str]
    job_in_script: ClassVar[str]
    # Bash lines for the top of the job script.
    script_preamble: ClassVar[str] = ""
    # Bash that ends an element which the scheduler has restarted: it would repeat its finished
    # tasks, and the driver resubmits the others. A detached run has no driver, and so no guard.
    requeue_guard: ClassVar[str] = ""
    # Bash that prints, inside an element, the time that it has left, as [D-]H:MM:SS or M:SS; and
    # bash that puts it back in the queue. With both, a detached task can outlast its element.
    time_left_in_script: ClassVar[str] = ""
    requeue_in_script: ClassVar[str] = ""
    # Whether the scheduler cannot take a script on standard input: see `ArrayJob.script_path`.
    script_as_file: ClassVar[bool] = False
    # None if a job inherits the submit command's environment, unseen by other users. Otherwise
    # the driver passes it in a private file, less the scheduler's own variables, which match this.
    own_variables: ClassVar[str | None] = None
    # The job itself runs in `ArrayJob.container`. Otherwise the runner starts one for each task.
    runs_the_container: ClassVar[bool] = False
    # Set if nodes share nothing with the driver, so that the store must be such a bucket.
    bucket_scheme: ClassVar[str | None] = None
    # The resource settings that this scheduler cannot express. The user is told, once.
    unsupported: frozenset[str] = frozenset()

    def __init__(self, options: OptionsT, transport: Transport) -> None:
        self.options = options
        self.transport = transport

    @abstractmethod
    def limits(self) -> Limits:
        """Ask what the site allows. This is called once, before anything else.

        It must raise unless this very scheduler answers, since `on = "auto"` relies on that.
        """

    def check(self, resources: Resources) -> None:
        """Refuse early what one element could never get."""

    def try_out(self, resources: Resources) -> None:
        """Ask the scheduler itself whether it would take such an element, and raise if never."""
        return

    def caps(self, resources: Resources) -> Caps | None:
        """Say how far a request that has passed `check` may grow. This runs no command.

        With None, the times in `Limits.queues` are all that is known.
        """
        return None

    def signals(self, resources: Resources) -> Signals:
        """Say what the signals mean that such an element can get. This runs no command."""
        return Signals()

    @abstractmethod
    def describe(self, job: ArrayJob) -> str:
        """Say what `submit` would do, for --dry-run."""

    @abstractmethod
    def submit(self, job: ArrayJob) -> str:
        """Queue the array, and return its id.

        If it cannot because a job in `job.after` has been forgotten, raise `SchedulerBusy`.
        """

    @abstractmethod
    def find(self, tag: str) -> str | None:
        """Return the id of the job with this tag, if the scheduler knows one."""

    @abstractmethod
    def states(self, jobs: Sequence[str]) -> States:
        """Return every element of these jobs that the scheduler still knows, from one call.

        An element that is left out counts as gone. So raise if the answer is in any doubt.
        """

    @abstractmethod
    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        """End these elements, or the whole array. What has already ended is no error."""

    def look_up(self, job: str) -> tuple[str, Fate]:
        """Find any job by its id as a person types it.

        Return the id that a `Dependency` needs, and the job's fate.
        """
        raise SchedulerError(f"job:{job} cannot be followed here. Name a run instead.")

    def withdraw(self, job: str) -> Sequence[int]:
        """Remove pending elements, never one that has started, and say which. Safe to repeat."""
        raise NotImplementedError

    def nodes_to_avoid(self, resources: Resources, hosts: Sequence[str]) -> Sequence[str] | None:
        """Return the scheduler's names for hosts, which are given without their domains.

        Return no names if no other node could run this request. Return None if the scheduler
        cannot keep a job off a node: elements then hand back their tasks on such a host.
        """
        return None

    def avoid(self, job: str, resources: Resources, nodes: Sequence[str]) -> None:
        """Keep a queued job's pending elements off these nodes, if the scheduler can do that."""

    def recall(self, job: str, element: int) -> None:
        """Have a running element hand back the tasks that it has not started."""
        raise NotImplementedError

    def alert(self, salt: int, array: int, element: int) -> None:
        """Have an idle element read its notices now, if that takes no command."""

    def explain(self, state: ElementState, job_in_script: str, output: str) -> ElementState:
        """Sharpen why an element died. `output` is the scheduler's own, from the element's host."""
        return state

    def on_change(self, wake: Callable[[], None]) -> None:
        """Arrange to call `wake`, from any thread, on learning of a change without being asked."""
