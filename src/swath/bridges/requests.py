"""Turns what another tool asks for into processes and resources, under the run's own settings."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from swath.formats.manifest import Kind
from swath.model.conda import read_conda
from swath.model.configuration import Configuration
from swath.model.resources import Resources
from swath.model.rules import resources_by_attempt
from swath.model.settings import parse_layer
from swath.model.tasks import ProcessInfo, Task


class Requests:
    """A job's own request stands over the run's settings, and under `[process.NAME]`."""

    def __init__(
        self,
        configuration: Configuration,
        check: Callable[[Task], None],
        program: bytes = b"",
    ) -> None:
        """`check` refuses what the site would. With a `program`, jobs are calls of that."""
        self._configuration = configuration
        self._check = check
        self._program = program
        self._processes: dict[str, ProcessInfo] = {}
        self._resources = lru_cache(1024)(self._find_resources)

    def process(self, name: str, most_at_once: int = 0) -> ProcessInfo:
        """One that is named as in `align%1` has the settings of `align`."""
        if name not in self._processes:
            settings = self._configuration.for_process(name.partition("%")[0], {})
            self._processes[name] = ProcessInfo(
                name,
                settings,
                Kind.CALL if self._program else Kind.SCRIPT,
                in_scratch=not self._program,
                program=self._program,
                cancellable=True,
                conda=read_conda(settings, for_calls=bool(self._program)),
                requests_vary=True,
                comes_in_bursts=True,
                most_at_once=most_at_once,
            )
        return self._processes[name]

    def resources(self, name: str, asked: Mapping[str, object]) -> tuple[Resources, ...]:
        """Return a job's requests by attempt, or raise what would otherwise end the whole run."""
        return self._resources(name, tuple(asked.items()))

    def _find_resources(
        self, name: str, asked: tuple[tuple[str, object], ...]
    ) -> tuple[Resources, ...]:
        settings = self._configuration.for_process(name, parse_layer(dict(asked), "the job"))
        resources = resources_by_attempt(settings, self._configuration.rules)
        self._check(Task(ProcessInfo(name, settings, Kind.SCRIPT), 0, b"", resources))
        return resources
