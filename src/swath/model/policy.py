"""This module has the constants of grouping, polling and patience.

docs/performance.md gives the reasons for them.
"""

from msgspec import Struct, structs


class Policy(Struct, frozen=True):
    """A policy says how to treat a scheduler with a queue. Times are in seconds."""

    element_seconds: float = 150.0  # the least work that an automatic group aims at
    waits_per_group: float = 25.0  # the aim in queue waits, if all the allowed elements run
    longest_aim: float = 1800.0  # that this gives
    stall_seconds: float = 60.0  # a guessed group is handed back once one task has run this long
    stream_seconds: float = 30.0  # work in a group while more tasks can come
    shortest_moment: float = 1.0  # how long a partial array waits for more tasks
    longest_moment: float = 30.0
    plateau_seconds: float = 2.0  # the peak of allocated elements has stopped rising
    time_margin: float = 60.0  # asked for beyond the tasks' own time, for starting and ending

    ended_grace: float = 1.0  # for the last records of an element that the scheduler calls ended
    absent_grace: float = 10.0  # for one that it merely does not list
    unclear_grace: float = 30.0  # for a submission that may still turn up
    pulse_seconds: float | None = None  # between signs of life, where no scheduler watches

    most_losses: int = 5  # how often a task may be lost before it fails
    most_failed_starts: int = 3  # elements in a row that start no task
    most_excused_arrays: int = 20  # in a row, whose elements were preempted or met a bad host

    doubt_seconds: float = 10.0  # the least that a last failure waits for news of its host
    avoid_seconds: float = 3600.0  # then a bad host gets another chance
    longest_setup: float = 600.0  # an element that takes much longer to start may hang

    # Each of these grows with the run's age, from the first figure to the second.
    poll_pause: tuple[float, float] = (1.0, 60.0)  # between status calls
    read_pause: tuple[float, float] = (0.1, 0.1)  # between looks at logs that have news
    wait_pause: tuple[float, float] = (1.0, 60.0)  # between the looks of `swath wait`
    quiet_read_pause: float = 5.0  # the most between looks at logs that have none
    cancel_pause: float = 0.2  # the first, while cancelled jobs leave the queue

    calls_can_hang: bool = True  # so the backend's calls are made in the background
    shares_manifest: bool = False  # arrays are many and small, and share one unsynced file
    records_can_lag: bool = True  # they are written on other hosts

    def without_queue(self) -> "Policy":
        """Return the policy for this machine, where asking is free and no answer is wrong."""
        return structs.replace(
            self,
            element_seconds=10.0,
            stream_seconds=0.0,
            ended_grace=0.0,
            absent_grace=0.0,
            unclear_grace=0.0,
            pulse_seconds=10.0,
            poll_pause=(0.0, 0.0),
            read_pause=(0.02, 0.2),  # a look costs as much as a short task
            wait_pause=(0.05, 2.0),
            quiet_read_pause=0.25,
            cancel_pause=0.01,
            calls_can_hang=False,
            shares_manifest=True,
            records_can_lag=False,
        )


def pause_at(age: float, bounds: tuple[float, float]) -> float:
    """Return a tenth of a run's age, within the bounds."""
    return min(max(bounds[0], age / 10), bounds[1])
