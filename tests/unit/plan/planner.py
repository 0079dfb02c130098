"""A plan with a state of its own, and the driver's part played by the test."""

from swath.formats.causes import Cause
from swath.formats.log import ElementStart, TaskEnd
from swath.formats.manifest import Kind
from swath.model.jobs import ElementState, Limits, Phase
from swath.model.policy import Policy
from swath.model.rules import resources_by_attempt
from swath.model.settings import Settings, parse_layer
from swath.model.tasks import ProcessInfo
from swath.plan.batching import Supply
from swath.plan.decisions import Submit
from swath.plan.plan import Plan
from swath.state import entries
from swath.state.run import RunState
from swath.state.tasks import Shape

NEVER = ElementState(Phase.BLOCKED, "over a limit", Cause.START, lasting=True)
START = ElementStart(0, "node", "job")


class Planner:
    def __init__(self, limits=None, caps=None, **settings):
        self.settings = Settings().with_layer(parse_layer(settings, "the test"))
        self.process = ProcessInfo("p", self.settings, Kind.COMMAND)
        limits = limits or Limits(1000, throttles=True, withdraws=True, gives_whole_nodes=True)
        policy = Policy().without_queue() if limits.machine else Policy()
        self.now = 0
        self.state = RunState(lambda: self.now, has_source=True)
        self.said = []
        hooks = {"caps": caps if callable(caps) else lambda _: caps, "say": self.said.append}
        self.plan = Plan(self.state, "", self.settings, limits, policy, lambda: 0, **hooks)

    def add(self, count, now=0, **resources):
        settings = self.settings.with_layer(parse_layer(resources, "the test"))
        shape = Shape(self.process, resources_by_attempt(settings, ()))
        self.now = now
        tasks = self.state.tasks
        tasks.set_shapes(tasks.add("p", range(count), given=True), [shape] * count)
        return self

    def decide(self, now=0, more=False):
        self.now = now
        return self.plan.decide(Supply(False, lambda _: more))

    def submits(self, now=0, more=False):
        found = []
        while submit := self.decide(now, more):
            assert isinstance(submit, Submit)
            self.accept(submit)
            found.append(submit)
        return found

    def accept(self, submit):
        self.state.apply(entries.Accepted(submit.array.number, "job"))
        self.plan.batching.accepted(self.now)

    def refuse_for_now(self, submit):
        self.state.apply(entries.Refused(submit.array.number))
        self.plan.batching.refused(len(submit.array.elements))

    def refuse(self, submit):
        """Say whether the run goes on."""
        self.state.apply(entries.Refused(submit.array.number))
        return self.plan.batching.ask_for_less(submit.array, "over a limit")

    def block(self, submit, state=NEVER):
        """Take an array that will never start, and say whether that is free for all of it."""
        self.accept(submit)
        elements = submit.array.elements
        self.state.observe({submit.array: dict.fromkeys(range(len(elements)), state)}, 0, False)
        free = [self.plan.batching.asked_too_much(element) for element in elements]
        self.state.retire(elements)
        return all(free)

    def sizes(self, now=0, more=False):
        return [len(submit.array.elements) for submit in self.submits(now, more)]

    def run(self, element, tasks, seconds, now):
        self.now = now
        self.state.element_started(element, START, now)
        for task in element.tasks[:tasks]:
            self.finish(element, task, seconds)

    def finish(self, element, task, seconds):
        self.state.task_started(element, task, self.now)
        end = TaskEnd(task, 1, None, 0, seconds, 0, 0, 0, "", ())
        self.state.task_ended(element, end, 1, self.now)
