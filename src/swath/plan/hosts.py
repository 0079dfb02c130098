"""This module judges hosts by the failures of their tasks. `state.hosts` has the theory."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from itertools import islice

from swath.model.policy import Policy
from swath.model.units import format_time, plural
from swath.state.arrays import Element
from swath.state.hosts import HostRecord, Standing
from swath.state.run import RunState

FEW_HOSTS = 2  # so many may be bad even in the smallest cluster
_TRIALS = 3  # more than one, since a bad host's streak may also have a broken task
_BEYOND_CHANCE = 0.02  # for any host of a run
_LONGEST_DOUBT_SECONDS = 300.0
_TRIAL_SECONDS = 60.0  # a task that outlives its failure by this much need not be seen to end
_REVIEW_SECONDS = 0.5


class HostReview:
    """This reviews the evidence on one pool's hosts, and settles the failures that are in doubt."""

    def __init__(
        self, state: RunState, pool: str, policy: Policy, say: Callable[[str], None]
    ) -> None:
        self._state = state
        self._hosts = state.hosts
        self._pool = state.pools[pool]
        self._name = pool
        self._policy = policy
        self._say = say
        self._reviewed_at = -math.inf
        self._doubted = 0

    def review(self) -> None:
        hosts, now = self._hosts, self._state.now()
        is_due = now >= self._reviewed_at + _REVIEW_SECONDS or len(hosts.doubted) > self._doubted
        if not (hosts.troubled and is_due):
            return
        at_work = [element for element in self._pool.elements if element.held]
        for process in dict.fromkeys(r.process for r in hosts.troubled if r.pool == self._name):
            self._review(process, [each for each in at_work if each.array.process == process])
        self._reviewed_at, self._doubted = now, len(hosts.doubted)

    def _review(self, process: str, at_work: list[Element]) -> None:
        hosts = self._hosts
        records = list(hosts.records[process].values())
        failing = sum(each.streak > 1 or each.standing is not Standing.GOOD for each in records)
        # If most hosts fail, the cause is one that they share.
        is_widespread = failing > max(FEW_HOSTS, len(records) // 2)
        stats = self._state.stats[process]
        is_known = self._state.now() > stats.first_start_at + self._policy.doubt_seconds / 2
        trusted = sum(each.streak > 1 and each.standing is Standing.GOOD for each in records)
        stats.fails_everywhere = is_known and 3 * trusted > 2 * len(records)
        is_final = is_widespread or not self._can_learn_more(process, at_work)
        for record in (each for each in records if each in hosts.troubled):
            if record.standing is not Standing.GOOD:
                self._clear_if_due(record)
            elif record.streak and self._fails_others(record) and not is_widespread:
                self._suspect(record, f"tasks of {process} fail on {record.host} as well")
            elif record.streak > 1 and not is_widespread:
                self._suspect_if_due(record, records, at_work)
            if record.standing is Standing.SUSPECT:
                self._convict_if_due(record)
            self._settle(record, is_final)
            if record.standing is Standing.GOOD and not (record.streak or record.doubts):
                del hosts.troubled[record]

    def _clear_if_due(self, record: HostRecord) -> None:
        is_suspect = record.standing is Standing.SUSPECT and not record.succeeded_elsewhere
        if is_suspect and record.failed_elsewhere >= min(_TRIALS, record.streak):
            self._say(f"{record.host} is not at fault: those tasks fail elsewhere too.")
            record.clear()
        may_be_mended = self._state.now() > record.since + self._policy.avoid_seconds
        if may_be_mended and not any(map(self._state.tasks.holder, record.on_trial)):
            record.was_bad |= record.standing is Standing.BAD
            record.clear()

    def _fails_others(self, record: HostRecord) -> bool:
        """Say whether the host is under suspicion, or worse, with another process."""
        return any(
            (each.pool, each.host) == (record.pool, record.host)
            and each.standing in (Standing.SUSPECT, Standing.BAD)
            for each in self._hosts.troubled
        )

    def _suspect_if_due(
        self, record: HostRecord, records: list[HostRecord], at_work: list[Element]
    ) -> None:
        others = [r for r in records if r is not record and r.standing is Standing.GOOD]
        # Long tasks speak before their end, by outliving those that failed.
        before = self._state.now() - self._policy.doubt_seconds / 2 - 2 * record.seconds
        # Where most first attempts fail, a retry that succeeds says nothing about hosts.
        is_telling = sum(each.successes - each.failures for each in others) >= 0
        going_well = is_telling * record.succeeded_elsewhere + sum(
            len(element.running)
            for element in at_work
            if element.task_at < before and element.record and not element.record.streak
        )
        if not (going_well or any(each.successes and not each.streak for each in others)):
            return
        streak = self._longest_row(record, at_work, before)
        successes = going_well + sum(each.successes for each in others)
        failures = sum(each.failures for each in others) + record.failures - streak
        # The streak could have begun on any host, or else after any success.
        beginnings = successes + record.successes if record.successes else len(records)
        chance = chance_of_streak(streak, failures + record.failed_elsewhere, successes)
        if streak > 1 and chance * beginnings < _BEYOND_CHANCE:
            tasks = f"{plural(streak, 'task')} of {record.process}"
            self._suspect(
                record, f"{tasks} in a row failed on {record.host}, while other hosts do well"
            )

    def _longest_row(self, record: HostRecord, at_work: list[Element], before: float) -> int:
        """Count the most failures of the streak that have no running task's start between them.

        One that started `before` has long outlived them, and voids all earlier ones.
        """
        running = (task for each in at_work if each.record is record for task in each.running)
        starts = sorted(record.starts.get(task, before) for task in running)
        voided = bisect_left(starts, before)
        outlived = bisect_left(starts, before + self._policy.doubt_seconds)
        places = Counter(bisect_left(starts, start, hi=outlived) for start in record.streak_starts)
        return max((count for place, count in places.items() if place >= voided), default=0)

    def _suspect(self, record: HostRecord, why: str) -> None:
        record.standing, record.since = Standing.SUSPECT, self._state.now()
        record.failed_elsewhere = 0
        if not record.succeeded_elsewhere:
            self._say(f"{why}. swath tries some of them elsewhere.")

    def _convict_if_due(self, record: HostRecord) -> None:
        before = self._state.now() - _TRIAL_SECONDS - 3 * record.seconds
        holders = ((task, self._state.tasks.holder(task)) for task in record.on_trial)
        if record.succeeded_elsewhere or any(
            element and task in element.running and element.task_at < before
            for task, element in holders
        ):
            record.standing = Standing.BAD
            self._say(
                f"tasks of {record.process} fail on {record.host}, and not elsewhere. That costs "
                f"them no retries, and swath keeps off {record.host} for "
                f"{format_time(self._policy.avoid_seconds)}. Tell the site's administrators."
            )

    def _can_learn_more(self, process: str, at_work: list[Element]) -> bool:
        """Say whether other tasks may yet show what a host's failures mean."""
        state = self._state
        if len(self._hosts.records[process]) > 1:
            queues = state.tasks.queues.values()
            return bool(at_work) or any(len(q) and q.process.name == process for q in queues)
        is_early = state.now() < state.stats[process].first_start_at + self._policy.doubt_seconds
        return is_early and any(element.record is None for element in at_work)

    def _settle(self, record: HostRecord, is_final: bool) -> None:
        state, tasks = self._state, list(record.doubts)
        if record.standing is Standing.SUSPECT:
            wanted = _TRIALS - record.failed_elsewhere - len(record.on_trial)
            tasks = list(islice(tasks, max(0, wanted)))
            record.on_trial.update(tasks)
        elif record.standing is Standing.GOOD and record.streak and not is_final:
            seconds = min(self._policy.doubt_seconds + 3 * record.seconds, _LONGEST_DOUBT_SECONDS)
            tasks = [task for task in tasks if record.doubts[task].since < state.now() - seconds]
        state.blame.settle_doubts(tasks, give_back=record.standing is not Standing.GOOD)


def chance_of_streak(streak: int, failures: int, successes: int) -> float:
    """Return how likely that many failures in a row are, by Laplace's rule of succession."""
    failed, all_ = failures + 1, failures + successes + 2
    log = math.lgamma
    return math.exp(log(failed + streak) - log(failed) + log(all_) - log(all_ + streak))
