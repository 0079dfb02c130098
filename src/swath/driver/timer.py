"""This module paces the looks at the logs and the scheduler, however many tasks there are."""

import math
from collections.abc import Callable

from swath.model.policy import Policy, pause_at

_SECONDS_PER_LOG = 0.005  # so that a thousand hosts are read every five seconds
_URGENT_POLL_PAUSE = (1.0, 10.0)


class PollTimer:
    """A timer says when one pool's logs are to be read, and when its scheduler is to be asked."""

    def __init__(self, policy: Policy, poll: float | None, read: float, now: float) -> None:
        """Take the user's `poll` setting, and the least pause that the store wants to `read`."""
        self.news_at = self.polled_at = self._began_at = now
        self.read_at = -math.inf
        self._policy = policy
        self._chosen = poll
        self._least = read

    def seconds_to_read(self, now: float, logs: int, tasks_wait: bool) -> float:
        age, quiet = now - self._began_at, self.read_at - self.news_at
        pause = max(pause_at(age, self._policy.read_pause), quiet / 5)
        pause = max(min(pause, self._policy.quiet_read_pause), logs * _SECONDS_PER_LOG)
        if tasks_wait:  # a partial array's moment may be about to pass
            pause = min(pause, max(0.25, age / 100))
        return self.read_at + max(pause, self._least) - now

    def time_to_poll(self, now: float, is_urgent: Callable[[float], bool]) -> bool:
        age, since = now - self._began_at, now - self.polled_at
        if self._chosen:
            return since >= self._chosen
        return since >= pause_at(age, self._policy.poll_pause) or (
            since >= pause_at(age / 10, _URGENT_POLL_PAUSE) and is_urgent(now)
        )
