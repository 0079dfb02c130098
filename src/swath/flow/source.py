"""A workflow reaches the driver as this task source."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from swath.flow.channel import Recipe
from swath.flow.early.checks import MOST_ITEMS_RUN_AHEAD, check_sources, checking_functions
from swath.flow.graph.choosing import choose
from swath.flow.graph.node import Node
from swath.flow.graph.operators import ItemSource, Sink
from swath.flow.graph.step import Step
from swath.flow.graph.waiting import Waiting, waiting_steps
from swath.flow.results.contents import Gone, require_all
from swath.flow.workflow_run import WorkflowRun
from swath.model.conda import Conda
from swath.model.origins import Origins
from swath.model.tasks import DriverLink, Outcome, Task, TaskSource

_ITEMS_AT_A_TIME = 1000
_ROUNDS_AT_A_TIME = 10  # then the driver has its turn, even if no task came of them
_MOST_BLOCKED_ITEMS = 50_000


def upstream_of(ends: Iterable[Recipe]) -> list[Recipe]:
    """Return these recipes and all that feed them, upstream first."""
    found = set(ends)
    unvisited = list(found)
    while unvisited:
        new = set(unvisited.pop().inputs) - found
        found |= new
        unvisited += new
    return sorted(found, key=lambda recipe: recipe.serial)


class FlowSource(TaskSource):
    """Makes the nodes of one run, pushes items through them, and gives out their steps' tasks."""

    def __init__(
        self,
        ends: Sequence[Recipe],
        run: WorkflowRun,
        *,
        keep_results: bool,
        until: Collection[str] = (),
        force: Collection[str] = (),
    ) -> None:
        self.failures: list[Outcome] = []
        self._keep_results = keep_results
        self._run = run
        nodes: dict[Recipe, Node] = {}
        for recipe in upstream_of(ends):
            inputs = [nodes[each] for each in recipe.inputs]
            nodes[recipe] = recipe.kind(run, recipe.where, inputs, *recipe.details)
        self._sinks = [Sink(run, end.where, [nodes[end]], keep_results) for end in ends]
        self._nodes = [*nodes.values(), *self._sinks]
        self._steps: dict[str, Step] = {}
        uses: Counter[str] = Counter()
        for step in (node for node in self._nodes if isinstance(node, Step)):
            uses[step.name] += 1
            if uses[step.name] > 1:
                step.name += f"-{uses[step.name]}"
            self._steps[step.name] = step
        upstream: dict[str, set[str]] = {}
        for name, nearest in self.feeders().items():
            upstream[name] = set(nearest).union(*(upstream[each] for each in nearest))
        run.watch.upstream = upstream
        choose(self._nodes, until, force)  # only now, since names and keys follow the whole graph
        self._readers = [node for node in self._nodes if node.reads_files]
        self.is_partial = any(node.is_left_out for node in self._readers)
        self._nodes = [node for node in self._nodes if not node.is_left_out]
        self._sources = [node for node in self._nodes if isinstance(node, ItemSource)]
        self._steps = {name: step for name, step in self._steps.items() if not step.is_left_out}
        # A source that some keyword argument comes from must never wait for a step.
        constants = [each for r in nodes if r.kind is Step for each in r.inputs[1:]]
        self._urgent = {nodes[recipe] for recipe in upstream_of(constants)}
        self._has_run_ahead = False
        check_sources(self._nodes)

    def forced(self) -> list[str]:
        return [name for name, step in self._steps.items() if step.is_forced]

    def environments(self) -> list[tuple[str, Conda]]:
        steps = self._steps.values()
        return [(self._run.pool_for(s.settings), s.conda) for s in steps if s.conda]

    def start(self, link: DriverLink) -> None:
        self._run.link = link

    def take(self, most: int) -> list[Task]:
        if not self._has_run_ahead:
            self._run_ahead()
        tasks: list[Task] = []
        for _ in range(_ROUNDS_AT_A_TIME):
            self._advance()
            # Later steps first, so that items leave the driver before more come in.
            for step in reversed(self._steps.values()):
                if step.has_tasks():
                    tasks += step.take(most - len(tasks))
            if len(tasks) >= most or any(step.has_tasks() for step in self._steps.values()):
                break
            if not self._pump():
                break
        else:
            self._run.link.wake()
        self._advance()
        return tasks

    def outlasts_mistakes(self) -> bool:
        return True

    def origins(self, tasks: Sequence[Task]) -> Origins:
        return self._steps[tasks[0].process.name].origins(tasks, for_journal=True)

    def origins_to_compare(self, tasks: Sequence[Task]) -> Origins:
        return self._steps[tasks[0].process.name].origins(tasks, for_journal=False)

    def more_can_come(self, process: str) -> bool:
        return self._steps[process].more_can_come()

    def finished(self, outcome: Outcome) -> None:
        self.all_finished([outcome])

    def all_finished(self, outcomes: Sequence[Outcome]) -> None:
        for (process, are_reused), group in groupby(outcomes, attrgetter("process", "reused")):
            alike = list(group)
            if self._keep_results:
                self.failures += [outcome for outcome in alike if outcome.result.cause]
            if not are_reused:
                self._run.watch.note_runs(process, len(alike))
            self._steps[process].all_finished(alike)

    def is_done(self) -> bool:
        self._advance()
        any_waits = any(step.waiting for step in self._steps.values())
        may_come = any_waits or self.is_partial  # a step that is left out has inputs too
        if not may_come and all(node.inputs_whole() for node in self._readers):
            self._run.publisher.inputs_are_known()
        is_idle = self._run.publisher.is_idle()
        if self._run.has_temporary:
            self._run.temporary_files.remove_unheld(self._run.link)
        return is_idle and all(node.closed for node in self._nodes)

    def objection(self, outcome: Outcome) -> str | None:
        return self._steps[outcome.process].objection(outcome)

    def close(self, *, finish: bool) -> None:
        """End the run. With `finish`, wait for the files that are still being published."""
        self._run.temporary_files.run_ended.set()
        self._run.reading.close(finish=False)
        self._run.by_content.forget_the_changed()
        self._run.publisher.close(self._run.say, finish=finish)
        if finish:
            self._run.watch.finish(self._run.say)
            self._run.files.published.flush()

    def results(self) -> list[list[Any]]:
        """Return the items of each channel that the workflow returned."""
        return [sink.results() for sink in self._sinks]

    def feeders(self) -> dict[str, list[str]]:
        """Return, for each process, the nearest ones upstream of it."""
        nearest: dict[Node, list[str]] = {}
        for node in self._nodes:
            names: list[str] = []
            for each in node.inputs:
                names += [each.name] if isinstance(each, Step) else nearest[each]
            nearest[node] = list(dict.fromkeys(names))
        return {name: nearest[step] for name, step in self._steps.items()}

    # In a dry run: see `driver.forecast.Workflow`

    def why_not_reusable(self, task: Task) -> str:
        return self._steps[task.process.name].why_not_reusable(task.index)

    def pass_over(self, task: Task) -> None:
        self._steps[task.process.name].pass_over(task.index)

    def is_reading(self) -> bool:
        return not self._run.reading.is_idle()

    def require_held_files(self) -> None:
        try:
            require_all(file for node in self._nodes if node.holds for file in node.holds.files())
        except Gone as gone:
            gone.make_again(lambda _: None)

    def waiting(self) -> dict[str, Waiting]:
        return waiting_steps(self._nodes, self.feeders())

    def _advance(self) -> None:
        self._run.reading.advance()
        for node in self._nodes:
            node.advance()

    def _run_ahead(self) -> None:
        """Send the first items through the user's functions, so that mistakes in them show now."""
        self._has_run_ahead = True
        with checking_functions(self._nodes) as sources:
            for _ in range(MOST_ITEMS_RUN_AHEAD // _ITEMS_AT_A_TIME):
                if self._is_crowded() or not sum(each.pump(_ITEMS_AT_A_TIME) for each in sources):
                    break
                self._advance()

    def _is_crowded(self) -> bool:
        return any(step.waiting > _MOST_BLOCKED_ITEMS for step in self._steps.values())

    def _pump(self) -> int:
        crowded = self._is_crowded()
        sources = [each for each in self._sources if not crowded or each in self._urgent]
        return sum(source.pump(_ITEMS_AT_A_TIME) for source in sources)
