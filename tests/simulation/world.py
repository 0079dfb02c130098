"""This module supplies time and chance, and the background in which commands take their time."""

import heapq
import itertools
import math
from collections import Counter
from random import Random

from greenlet import getcurrent, greenlet

EPOCH = 1.8e9  # what a right clock shows when a story begins


class World:
    def __init__(self, seed, chances, most_faults=math.inf, skew_seconds=0):
        """`chances` has the probability of each kind of fault, at each opportunity for it."""
        self._clocks = Random(f"clocks {seed}")  # apart, so that skew alone changes no story
        self._skew_seconds = skew_seconds
        self.seed = seed
        self.random = Random(seed)
        self.now = 0.0
        self.story = []
        self.faults = Counter()
        self.woken = False
        self._chances = chances
        self._most_faults = most_faults
        self._events = []
        self._order = itertools.count()

    def tell(self, *words):
        self.story.append((self.now, *words))

    def strikes(self, fault, weight=1.0):
        """Faults run out, since no driver could end a run among endless ones."""
        chance = self._chances.get(fault)
        if not chance or self.faults[fault] >= self._most_faults:
            return False
        if self.random.random() >= chance * weight:
            return False
        self.faults[fault] += 1
        self.tell("FAULT", fault)
        return True

    def up_to(self, seconds):
        """Mostly short, now and then all of it."""
        return seconds * self.random.random() ** 3

    def new_skew(self):
        """Return how far one more host's clock is off."""
        return self._clocks.choice([-1, 0, 1]) * self._skew_seconds

    def after(self, seconds, action, *arguments):
        if seconds < math.inf:
            heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def seconds_to_next_event(self):
        return self._events[0][0] - self.now if self._events else math.inf

    def run_for(self, seconds, *, until_woken=False):
        if (call := getcurrent()).parent:  # in the background, so the driver goes on meanwhile
            self.after(seconds, call.switch)
            call.parent.switch()
            return
        end = self.now + max(seconds, 1e-6)
        while not (until_woken and self.woken):
            if not self._events or self._events[0][0] > end:
                self.now = end
                return
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.woken = False


class Timers:
    """Times the work of processes, which stands still while they are frozen."""

    def __init__(self, world):
        self._world = world
        self._thaws_at = -math.inf
        self._frozen_seconds = 0.0  # in all, once it has thawed

    @property
    def is_frozen(self):
        return self._world.now < self._thaws_at

    def now(self):
        return max(self._world.now, self._thaws_at) - self._frozen_seconds

    def freeze(self, seconds):
        now = self._world.now
        thaws_at = now + min(seconds, EPOCH)  # which is as good as for ever
        self._frozen_seconds += max(0, thaws_at - max(now, self._thaws_at))
        self._thaws_at = max(thaws_at, self._thaws_at)

    def after(self, seconds, action, *arguments):
        """Act after that much work."""
        self._wait(self.now() + seconds, action, arguments)

    def by_the_clock(self, seconds, action, *arguments):
        """Act after that much time, or else on thawing."""
        self._world.after(seconds, self._when_thawed, action, arguments)

    def _wait(self, due, action, arguments):
        seconds = max(0, due + self._frozen_seconds - self._world.now)
        self._world.after(seconds, self._fire, due, self._frozen_seconds, action, arguments)

    def _fire(self, due, frozen_seconds, action, arguments):
        if frozen_seconds == self._frozen_seconds:
            action(*arguments)
        else:
            self._wait(due, action, arguments)

    def _when_thawed(self, action, arguments):
        if self.is_frozen:
            self._world.after(
                self._thaws_at - self._world.now + 1e-6, self._when_thawed, action, arguments
            )
        else:
            action(*arguments)


class Killed(BaseException):
    """Like SIGKILL, nothing handles it."""


class Lifetime:
    """One driver's process, and its clock. It can die wherever it touches the world."""

    _MOST_STEPS = 1_000_000

    def __init__(self, world, oversleep_seconds, least_sleep_seconds, host, skew):
        """It sleeps up to `oversleep_seconds` while nothing happens, which saves idle steps."""
        self.host = host
        self.skew = skew
        self.on_sleep = lambda: None
        self._world = world
        self._booted_at = world.now - world.up_to(1e5)
        self._oversleep_seconds = oversleep_seconds
        self._least_sleep_seconds = least_sleep_seconds
        self._steps = 0
        self._dead = False
        self._calls = []

    def step(self, weight=1.0):
        self._steps += 1
        assert self._steps < self._MOST_STEPS, "the run does not end"
        if self._dead or self._world.strikes("driver dies", weight):
            self.kill()

    def wait_for(self, disk):
        disk.wait_out_stall()

    def kill(self):
        self._dead = True
        raise Killed

    def now(self):
        return self._world.now - self._booted_at

    def time(self):
        return EPOCH + self.skew + self._world.now

    def sleep(self, seconds):
        self.step(0.1)
        self.on_sleep()
        idle = min(self._world.seconds_to_next_event(), self._oversleep_seconds)
        self._world.run_for(max(seconds, idle, self._least_sleep_seconds), until_woken=True)

    def wake(self):
        self._world.woken = True

    def in_background(self, work):
        """Nothing can stop the call while its process lives, as with a command behind SSH."""
        call = greenlet(lambda: (work(), self.wake()))
        self._calls = [each for each in self._calls if not each.dead] + [call]
        call.switch()
        return lambda: None

    def exit(self):
        """End the process, and with it the calls that are under way."""
        for call in self._calls:
            if not call.dead:
                call.throw(Killed)
