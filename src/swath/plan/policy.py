"""The plan's constants. docs/architecture.md gives the reasons for them."""

from msgspec import Struct


class Policy(Struct, frozen=True):
    """Times are in seconds."""

    element_seconds: float = 150.0  # the least work that an automatic group aims at
    local_element_seconds: float = 10.0  # the same where there is no queue to spare
    stall_seconds: float = 60.0  # a guessed group is handed back once one task has run this long
    stream_seconds: float = 30.0  # work in a group while more tasks can come
    shortest_moment: float = 1.0  # how long a partial array waits for more tasks
    longest_moment: float = 30.0
    plateau_seconds: float = 2.0  # the peak of allocated elements has stopped rising
    time_margin: float = 60.0  # asked for beyond the tasks' own time, for starting and ending

    ended_grace: float = 1.0  # for the last records of an element that the scheduler calls ended
    absent_grace: float = 10.0  # for one that it merely does not list
    unclear_grace: float = 30.0  # for a submission that may still turn up
    pulse_seconds: float = 10.0  # between signs of life where no scheduler watches

    most_losses: int = 5  # how often a task may be lost before it fails
    most_failed_starts: int = 3  # elements in a row that start no task
