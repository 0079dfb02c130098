"""This module sets up a driver in the real world: site, claim, heartbeat and Ctrl-C."""

import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec import structs

from swath.api.places import check_backend, expander, open_place
from swath.backends.registry import connect
from swath.buckets import is_url
from swath.driver.following import Following
from swath.driver.intake import Reruns
from swath.driver.loop import Driver
from swath.formats.environment import inherited_environment
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, say
from swath.model.faults import explaining_faults
from swath.model.jobs import Limits
from swath.model.policy import Policy
from swath.model.settings import most_at_once
from swath.model.tasks import Outcome, Task, TaskSource, make_key
from swath.sites import conda
from swath.sites.base import Site
from swath.state import entries
from swath.store import detached, journal, leases
from swath.store.layout import Store, check_name
from swath.store.project import remember_project, runs_of_original
from swath.transport.clock import Clock

if TYPE_CHECKING:
    from swath.store.index import Index

_LONGEST_TITLE = 1000


class Work(NamedTuple):
    """This says what a run is about, so that the same command finds it again."""

    title: str  # for people
    word: str  # starts the run's name
    identity: bytes  # with the folder, it tells this work from other work
    name: str | None = None  # the user's own, which stands for the identity
    adopt: bool = False  # take over an unfinished run of this work, and reuse results
    feeders: dict[str, list[str]] | None = None  # see `entries.Graph`
    is_partial: bool = False  # likewise
    says_why: bool = False  # when it reruns what an earlier run had finished

    def stem(self, site: Site) -> str:
        if self.name is not None:
            return check_name(self.name)
        word = re.sub(r"[^A-Za-z0-9_]+", "-", self.word).strip("-")[:20] or "run"
        folder = site.project.folder_in_key(os.path.realpath(site.folder))
        identity = site.project.in_key(os.fsdecode(self.identity))
        return f"{word}-{make_key(os.fsencode(folder), os.fsencode(identity)).hex()[:6]}"


class Stoppable(Protocol):
    """This is a driver or a launch, which any thread may stop."""

    def interrupt(self) -> None: ...

    def fail(self, error: Exception) -> None: ...


@explaining_faults()
def open_site(
    configuration: Configuration, store: Store | None = None, policy: Policy | None = None
) -> Site:
    """Ask the scheduler for its limits, and choose the kind of site and the policy."""
    check_backend(configuration.settings)
    opened, shell, login = open_place(configuration)
    store = store or opened
    name, backend, limits = connect(configuration.settings.on, configuration.backends, shell)
    expand = expander(login)
    configuration.expand_images_with(expand)
    if python := backend.options.python:
        backend.options = structs.replace(backend.options, python=expand("python", python))
    settings, policy = configuration.settings.replace(on=name), policy or Policy()
    cores = limits.machine.cpus if limits.machine else None
    settings = settings.replace(max_running=most_at_once(settings, cores))
    if limits.machine:
        settings, policy = settings.replace(poll=None), policy.without_queue()
    if backend.bucket_scheme and not is_url(store.volume.locate("")):
        raise SwathError(
            f"the nodes of {name} cannot see the folder {settings.store}. "
            f"Give a bucket, as in --store {backend.bucket_scheme}://BUCKET/swath."
        )
    environment = login.environment if login else inherited_environment()
    kind, folder = _kind_of_site(store, limits), callers_folder()
    site = kind(settings, backend, limits, store, folder, environment, Clock(), say, policy)
    site.pools, site.rules = _Pools(site, configuration), configuration.rules
    return site


class _Pools(dict[str, Site]):
    """This opens a pool's site once a process, or an earlier driver's journal, names it."""

    def __init__(self, main: Site, configuration: Configuration) -> None:
        super().__init__({"": main})
        self._configuration = configuration

    def __missing__(self, on: str) -> Site:
        main, configuration = self[""], copy(self._configuration)
        configuration.settings = configuration.settings.replace(on=on)
        site = open_site(configuration, main.store)
        site.clock = main.clock
        if site.limits.machine:  # the run's pace, queue and account are meant for its scheduler
            site.settings = site.settings.replace(submit_rate=0.0)
            site.backend.unsupported = frozenset()
        return self.setdefault(site.settings.on, site)


def _kind_of_site(store: Store, limits: Limits) -> type[Site]:
    """Import only the kind that is needed, to keep the start quick."""
    if is_url(store.volume.locate("")):
        from swath.sites.bucket import BucketSite, LocalBucketSite

        return LocalBucketSite if limits.machine else BucketSite
    if store.host:
        from swath.sites.ssh import SshSite, SshTransferSite

        return SshTransferSite if limits.transfers else SshSite
    if limits.transfers:
        from swath.sites.transfer import TransferSite

        return TransferSite
    return Site


def callers_folder() -> str:
    """Return the current folder by the shell's name, since nodes may resolve links differently."""
    with suppress(OSError, KeyError):
        if os.path.isabs(os.environ["PWD"]) and os.path.samefile(os.environ["PWD"], "."):
            return os.environ["PWD"]
    try:
        return os.getcwd()
    except OSError:
        raise SwathError("the current folder no longer exists. Change to another.") from None


def hold_run(site: Site, work: Work) -> leases.Lease:
    stem = work.stem(site)
    site.store.id  # noqa: B018 - makes the store, or finds that it cannot
    remember_project(site.store)
    claim = entries.Claim(
        version=journal.VERSION,
        time=site.clock.time(),
        host=leases.this_host(),
        pid=os.getpid(),
        salt=int.from_bytes(os.urandom(4)),
        backend=site.settings.on,
        title=journal.printable(work.title[:_LONGEST_TITLE]),
        folder=journal.printable(site.folder),
        reuses=work.adopt,
        process=leases.identity_of(os.getpid()),
        pools=[name for name in site.pools if name],
    )
    exclusive = work.adopt or work.name is not None
    return leases.claim_run(
        site.store,
        stem,
        claim,
        site.clock,
        site.say,
        adopt=work.adopt,
        exclusive=exclusive,
        copied=runs_of_original(site.store, site.project),
    )


class OneTask(TaskSource):
    """This source gives a single task and keeps its outcome. With no task, it is never done."""

    def __init__(self, task: Task | None) -> None:
        self._waiting = [task] if task else []
        self.outcome: Outcome | None = None

    def take(self, most: int) -> list[Task]:
        taken, self._waiting = self._waiting[:most], self._waiting[most:]
        return taken

    def finished(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def is_done(self) -> bool:
        return self.outcome is not None


def cancel_jobs(site: Site, lease: leases.Lease) -> None:
    """End an abandoned run by adopting it with no tasks. Raise unless its jobs are surely gone."""
    driver = Driver(site.pools, lease, OneTask(None), None)
    driver.interrupt(hurry=False)
    driver.run()
    if not lease.journal.has_ended:
        run = lease.run
        raise SwathError(f"run {run} may still have jobs. Try again later: swath cancel {run}")


@contextmanager
def open_driver(site: Site, source: TaskSource, work: Work) -> Iterator[Driver]:
    """Give a driver that holds its run. Outputs can be read through it until the block ends."""
    with explaining_faults(), ExitStack() as stack:
        stack.callback(site.store.volume.close)
        for pool, wanted in source.environments():
            conda.prepare(site.pools[pool], wanted)
        lease = hold_run(site, work)
        while lease.follows_a_stop():
            cancel_jobs(site, lease)
            lease = hold_run(site, work)
        if work.feeders:
            lease.journal.add(entries.Graph(work.feeders, work.is_partial, list(source.forced())))

        @cache
        def open_index() -> "Index":
            from swath.store.index import Index, index_path

            index = Index(site.store, lease.outputs, index_path(site.store), lease.run)
            return stack.enter_context(closing(index))

        reruns = _rerun_notice(site, source, work, lease, open_index)
        driver = Driver(site.pools, lease, source, open_index, reruns)
        if source.follows_output:
            lease.logs.on_output = Following(source, driver.state.tasks)
        stack.enter_context(heartbeat(site, lease, driver))
        yield driver


def _rerun_notice(
    site: Site, source: TaskSource, work: Work, lease: leases.Lease, index: Callable[[], "Index"]
) -> Reruns | None:
    if not (work.says_why and work.feeders and len(site.store.runs()) > 1):
        return None
    from swath.driver.reasons.finding import ReasonFinder
    from swath.driver.reasons.telling import MOST_COMPARED, RerunNotice

    finder = ReasonFinder(source, site, lease.outputs, index, MOST_COMPARED)
    return RerunNotice(finder, work.feeders, source.more_can_come, site.say)


@contextmanager
def interrupt_on_ctrl_c(driver: Stoppable) -> Iterator[None]:
    """The first Ctrl-C lets the driver finish its step. A second raises KeyboardInterrupt."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(_number: int, _frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        driver.interrupt()

    previous = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def heartbeat(site: Site, lease: leases.Lease, driver: Stoppable) -> Iterator[None]:
    """Journal signs of life from a thread, since a user's function can hold up the loop."""
    over = threading.Event()

    def beat() -> None:
        is_stopping = False
        while not over.wait(leases.BEAT_SECONDS):
            try:
                lease.confirm()
                lease.journal.beat(site.clock.time())
                asked = detached.asked_of(lease.store, lease.run, lease.number)
                if asked.tasks and isinstance(driver, Driver):
                    driver.cancel_for_user(asked.tasks)
                    detached.forget_asking(lease.store, lease.run, lease.number, asked.tasks)
                if asked.to_stop and not is_stopping:
                    is_stopping = True
                    site.say(f"swath cancel has asked run {lease.run} to stop.")
                    driver.interrupt()
            except Exception as error:
                driver.fail(error)

    thread = threading.Thread(target=beat, name="swath-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
