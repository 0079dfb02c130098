"""This module cancels an abandoned run, by adopting it with an empty task source."""

from swath.driver.loop import Driver
from swath.model.errors import SwathError
from swath.model.tasks import Task, TaskSource
from swath.sites.base import Site
from swath.store.leases import Lease


class _NoTasks(TaskSource):
    """This source never gives a task."""

    def take(self, most: int) -> list[Task]:
        return []

    def is_done(self) -> bool:
        return False


def cancel_jobs(site: Site, lease: Lease) -> None:
    """Raise unless the scheduler confirms that the jobs are gone, and so the run has ended."""
    driver = Driver({"": site}, lease, _NoTasks(), None)
    driver.interrupt(hurry=False)
    driver.run()
    if not lease.journal.has_ended:
        run = lease.run
        raise SwathError(f"run {run} may still have jobs. Try again later: swath cancel {run}")
