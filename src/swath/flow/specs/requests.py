"""The resources of each task, where they are functions of its arguments."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from swath.flow.binding import ByName
from swath.flow.mistakes import Mistake
from swath.model.errors import SwathError
from swath.model.resources import Resources
from swath.model.rules import Rule, has_resource_functions, resources_by_attempt
from swath.model.settings import Settings


class Requests:
    def __init__(self, settings: Settings, rules: Sequence[Rule]) -> None:
        self.fixed = (
            () if has_resource_functions(settings) else resources_by_attempt(settings, rules)
        )
        self._settings = settings
        self._rules = rules
        self._by_name = cache(self._wrap)

    def of(self, arguments: Mapping[str, Any]) -> tuple[Resources, ...]:
        """By attempt."""

        def evaluate(function: Callable[..., Any], attempt: int) -> Any:
            return self._by_name(function)({**arguments, "attempt": attempt})

        try:
            return resources_by_attempt(self._settings, self._rules, evaluate)
        except SwathError as error:
            raise Mistake(str(error)) from None

    def _wrap(self, function: Callable[..., Any]) -> ByName:
        name = next(name for name, value in vars(self._settings).items() if value is function)
        return ByName(name, function)
