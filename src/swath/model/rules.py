"""Works out each attempt's resources from settings: lists, functions, caps and a site's rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from swath.model.errors import SwathError, did_you_mean
from swath.model.resources import Gpus, Resources
from swath.model.settings import DEFINITIONS, Layer, Settings, parse_layer, parse_setting

RESOURCES = [name for name, definition in DEFINITIONS.items() if definition.resource]
_MEASURES = ("cpus", "memory", "time", "disk", "gpus", "nodes")
_CAPPED = ("cpus", "memory", "time")

# Calls the named setting's function for an attempt. Only the task source knows the arguments.
Evaluate = Callable[[str, int], Any]


class Rule(Struct, frozen=True):
    """A rule changes every request that is over all of its thresholds."""

    over: Mapping[str, float]
    changes: Layer

    def matches(self, request: Mapping[str, Any]) -> bool:
        return all(_amount(request[name]) > limit for name, limit in self.over.items())


def parse_rule(table: Mapping[str, Any], where: str) -> Rule:
    changes = dict(table)
    over = changes.pop("over", {})
    if not isinstance(over, dict):
        raise SwathError(f'{where}: write the condition like over = {{ time = "12h" }}.')
    for names, known, verb in (
        (over, _MEASURES, "test"),
        (changes, [*RESOURCES, "cluster_options"], "set"),
    ):
        for name in names:
            if name not in known:
                raise SwathError(
                    f"{where}: a rule cannot {verb} {name!r}. {did_you_mean(name, known)}"
                )
    if not changes:
        raise SwathError(f'{where}: this rule sets nothing. Add a line such as queue = "long".')
    limits = {
        name: 0 if value == 0 else _amount(parse_setting(name, value, f"{where}: {name}")[0])
        for name, value in over.items()
    }
    return Rule(limits, parse_layer(changes, where))


def resources_by_attempt(
    settings: Settings, rules: Sequence[Rule], evaluate: Evaluate | None = None
) -> tuple[Resources, ...]:
    """Return what a task asks for at each attempt. The last entry repeats."""
    ladder = [
        _resources(settings, rules, attempt, evaluate) for attempt in range(1, settings.retries + 2)
    ]
    while len(ladder) > 1 and ladder[-1] == ladder[-2]:
        ladder.pop()
    return tuple(ladder)


def _resources(
    settings: Settings, rules: Sequence[Rule], attempt: int, evaluate: Evaluate | None
) -> Resources:
    request: dict[str, Any] = {"cluster_options": settings.cluster_options}
    for name in RESOURCES:
        values = getattr(settings, name)
        if evaluate and callable(values):
            value, where = evaluate(name, attempt), f"the {name} function"
            values = (None,) if value is None else parse_setting(name, value, where)
        request[name] = _at(values, attempt)
    for name in _CAPPED:
        cap = getattr(settings, f"max_{name}")
        if cap and request[name]:
            request[name] = min(request[name], cap)
    for rule in rules:
        if rule.matches(request):
            for name, values in rule.changes.items():
                adds_up = name == "cluster_options"
                request[name] = request[name] + values if adds_up else _at(values, attempt)
    return Resources(**request)


def _at(values: tuple[Any, ...], attempt: int) -> Any:
    return values[min(attempt, len(values)) - 1]


def _amount(value: float | Gpus | None) -> float:
    return value.count if isinstance(value, Gpus) else value or 0
