"""Types the same command again and again until it has finished, and checks every promise."""

import itertools
from functools import cache
from unittest import mock

from swath.driver import jobs
from swath.model.errors import StoreError, SwathError
from swath.state import tasks
from swath.store import spec_cache
from tests.simulation import driving
from tests.simulation.chains import ChainUser
from tests.simulation.hosts import Flaw
from tests.simulation.stage import Stage
from tests.simulation.work import Source
from tests.simulation.world import Killed

_MOST_DRIVERS = 40
_START_FAULTS = ("element cannot start", "element is stuck", "element vanishes")
_EARLY_DEATHS = (*_START_FAULTS, "status lies", "node crashes", "preemption")
_SLOW_COMMANDS = {"scheduler is down", "reply is lost", "submission is slow", "submit hangs"}
_HARMLESS = {"driver dies", "suspension", "store stalls", "source cancels", *_SLOW_COMMANDS}
_BAD_STARTS = (Flaw.NO_STORE, Flaw.BAD_SETUP, Flaw.HANGS)
_TRIALS = 3
_LISTED_SECONDS = 300  # so that a status call surely sees where an element has died
_one_archive = cache(jobs.Archive)  # reading its sources is a seventh of a short trial


class Trial(Stage):
    """Plays one scenario to its end."""

    def __init__(self, scenario, seed=0):
        super().__init__(scenario, seed)
        self.source = self.summary = None  # the latest driver's
        self._gave_up_at = []

    def run(self):
        size = {"PAGE_SIZE": self.scenario.page_size}
        with (
            mock.patch.multiple(tasks, **size),
            mock.patch.multiple(spec_cache, **size),
            mock.patch.object(jobs, "Archive", _one_archive),
        ):
            if self.scenario.steps:
                ChainUser(self).run()
            else:
                self._insist()
        return self

    def _insist(self):
        for _ in range(_MOST_DRIVERS):
            if self._try():
                self._check_end()
                return
            self.world.run_for(self.world.up_to(600))
        raise AssertionError("the run does not end")

    def drive(self):
        """Run one driver, from its claim to its end."""
        world, scenario = self.world, self.scenario
        lifetime, store = self.start_process()
        by_process = {name: scenario.settings(name) for name in scenario.processes}
        self.source = Source(
            world, scenario.chores, by_process, scenario.pools, is_first=not self.source
        )
        sites = {
            name: driving.site_of(self.settings, commands, store, lifetime, self.say)
            for name, commands in self.pools.items()
        }
        main, checks = sites.pop("main"), scenario.checks_each_step
        self.summary = driving.drive(world, main, self.source, checks_each_step=checks, **sites)

    def _try(self):
        """Return True if the user would not try again."""
        world = self.world
        self.said.clear()
        try:
            self.drive()
        except Killed:
            self.maybe_reboot()
            if self.latest_run_has_ended():  # it died just after its last entry
                self._ended_early()
            return False
        except StoreError as error:
            assert "No space" in str(error), error
            self._ended_early()
            return False
        except SwathError as error:
            world.tell("error", error)
            assert self._may_give_up(), f"it gave up: {error}"
            self._gave_up_at.append(world.now)
            self._check_queue()
            self._ended_early()
            return False
        self._check_queue()
        if not self.was_warned:
            self.check_tidy(f"runs/work@{self.summary.run.partition('@')[2] or 1}")
        self._ended_early()
        return self.summary.ending != "interrupted"

    def _ended_early(self):
        self.referee.forgive_unseen()
        for chore in self.scenario.chores:
            if self.scenario.processes[chore.process].get("check"):
                for success in chore.successes:
                    success.binds = False  # it is none until the check has passed it

    def _check_queue(self):
        if not self.was_warned:
            self.check_queue()

    def _check_end(self):
        outcomes, chores = self.source.outcomes, self.scenario.chores
        by_pool = (commands.submitted_at for commands in self.pools.values())
        pairs = (pair for times in by_pool for pair in itertools.pairwise(times))
        # The rate holds within a run, and the same command starts a new one after an error.
        gaps = [b - a for a, b in pairs if not any(a <= end <= b for end in self._gave_up_at)]
        if not (self.world.faults["ctrl-c"] or self.world.faults["store is full"]):
            slack = 0.5  # what a command takes to reach the scheduler
            assert min(gaps, default=60) >= self.settings.submit_rate - slack, (
                "submit_rate is broken"
            )
        if self.summary.ending == "stopped":
            assert any(outcome.result.cause for outcome in outcomes.values()), "stopped for nothing"
            return
        unreachable = {c.follower for c in chores if c in outcomes and outcomes[c].result.cause}
        unreachable |= {each for c in chores if c.is_unwanted for each in (c, c.follower)}
        for chore in chores:  # each comes before its follower
            unreachable |= {chore.follower} if chore in unreachable else set()
        missing = [c.name for c in chores if c not in outcomes and c not in unreachable]
        assert not missing, f"{missing} have no outcome"
        summary = self.summary
        assert summary.succeeded + summary.reused + summary.failed == len(outcomes)
        # A driver can die just after its run has ended, and a new run tries the failures again.
        if self.world.faults.keys() <= _HARMLESS and summary.run == "work":
            self._check_runs(outcomes)

    def _check_runs(self, outcomes):
        """Nothing runs again without need, but a few failures of a host that is under suspicion."""
        referee, on_trial = self.referee, 0
        assert not referee.interrupted, f"{referee.interrupted} were cancelled at their work"
        for chore, outcome in outcomes.items():
            free = chore.continuations + len(chore.spoilt) + chore.failures_on_bad_hosts
            extra = 0 if chore.cut_short else max(0, chore.runs - outcome.attempt - free)
            assert extra <= bool(outcome.result.cause), f"{chore.name} ran again"
            on_trial += extra
        assert on_trial <= _TRIALS * referee.suspicions, f"{on_trial} failed tasks ran again"

    def _may_give_up(self):
        """Say whether so many elements could fail to start that swath may blame the command."""
        for cluster in self.referee.clusters:
            traits = cluster.traits
            for defect in (each for host in cluster.hosts for each in host.defects):
                has_others = any(each.has_worked and not each.defects for each in cluster.hosts)
                can_leave = traits.can_avoid or (has_others and defect.flaw is not Flaw.HANGS)
                is_named = traits.names_hosts and traits.memory_seconds >= _LISTED_SECONDS
                is_avoidable = traits.hosts > 1 and is_named and can_leave
                if defect.flaw in _BAD_STARTS and not is_avoidable:
                    return True
        struck = any(self.world.faults[fault] for fault in _EARLY_DEATHS)
        return struck or self.referee.has_timed_out_unstarted
