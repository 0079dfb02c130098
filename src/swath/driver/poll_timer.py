"""How often the driver looks at the scheduler and the logs, however many tasks there are."""

from swath.driver.context import Context

_SECONDS_PER_LOG = 0.005  # so that a thousand hosts are read every five seconds


def _between(least: float, value: float, most: float) -> float:
    return min(max(least, value), most)


class PollTimer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._local = context.site.limits.machine is not None
        self._began_at = self._news_at = self._polled_at = context.clock.now()
        self._read_at = float("-inf")
        self._nudged = False

    def nudge(self) -> None:
        """The backend knows of a change."""
        self._nudged = True
        self._context.clock.wake()

    def had_news(self, now: float) -> None:
        self._news_at = now

    def time_to_read(self, now: float) -> bool:
        if not (self._nudged or self._context.logs.behind or self.seconds_to_read(now) <= 0):
            return False
        self._nudged = False
        self._read_at = now
        return True

    def seconds_to_read(self, now: float) -> float:
        quiet = self._read_at - self._news_at
        if self._local:
            # A look costs as much as a short task, and an element's end nudges anyway.
            interval = _between(_between(0.02, (now - self._began_at) / 10, 0.2), quiet / 5, 0.25)
        else:
            interval = max(_between(0.1, quiet / 5, 5), len(self._context.logs) * _SECONDS_PER_LOG)
            if self._context.plan.ledger.lanes:  # a partial array's moment may be about to pass
                interval = min(interval, max(0.25, (now - self._began_at) / 100))
        return self._read_at + max(interval, self._context.site.store.volume.pace_seconds) - now

    def time_to_poll(self, now: float) -> bool:
        age, since, chosen = (
            now - self._began_at,
            now - self._polled_at,
            self._context.site.settings.poll,
        )
        due = (
            self._local
            or since >= (chosen or _between(1, age / 10, 60))
            or (
                not chosen
                and since >= _between(1, age / 100, 10)
                and self._context.plan.wants_status(now)
            )
        )
        if due:
            self._polled_at = now
        return due
