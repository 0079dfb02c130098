"""Ends a run that has lost its driver: a driver with no tasks takes it over, and stops at once."""

from swath.driver.context import Context
from swath.driver.intake import EarlierSuccesses
from swath.driver.loop import Driver
from swath.model.errors import SwathError
from swath.model.tasks import DriverLink, Outcome, Task, TaskSource


class _NoTasks(TaskSource):
    def start(self, link: DriverLink) -> None:
        pass

    def take(self, most: int) -> list[Task]:
        return []

    def more_can_come(self, process: str) -> bool:
        return False

    def finished(self, outcome: Outcome) -> None:
        pass

    def is_done(self) -> bool:
        return False


def _never_asked() -> EarlierSuccesses:
    raise AssertionError("with no tasks, nothing is reused")


def cancel_jobs(context: Context) -> None:
    """Raises unless the scheduler confirms that the jobs are gone, and so the run has ended."""
    driver = Driver(context, _NoTasks(), _never_asked)
    driver.interrupt()
    driver.run()
    if not context.journal.has_ended:
        run = context.lease.run
        raise SwathError(f"run {run} may still have jobs. Try again later: swath cancel {run}")
