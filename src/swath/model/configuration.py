"""Stacks the layers of settings that hold for one run, in their order of precedence."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from msgspec import Struct, field

from swath.model.errors import SwathError, did_you_mean
from swath.model.rules import Rule, parse_rule
from swath.model.settings import DEFINITIONS, WHERE_RUNS_ARE, Layer, Settings, parse_layer

_TABLES = ("process", "label", "backend", "rule", "profile")

Expand = Callable[[str, str], str]  # from a setting's name and its path as typed, to the real path


class Table(NamedTuple):
    """Holds the settings of one `[process.NAME]` or `[label.NAME]`."""

    where: str  # its file, and any profile
    layer: Layer


class Configuration(Struct):
    """Holds a run's settings, where each was given, and the tables and rules of swath.toml."""

    settings: Settings = field(default_factory=Settings)
    origins: dict[str, list[str]] = {}  # where each setting was given
    processes: dict[str, list[Table]] = {}
    labels: dict[str, list[Table]] = {}
    backends: dict[str, dict[str, Any]] = {}
    rules: list[Rule] = []
    expand: Expand | None = None  # once it is known on which machine the paths are
    place: Callable[[str, Settings], Settings] | None = None  # fits a process's to where it runs
    workflows_file: str = ""  # the swath.toml beside a workflow, which other commands do not read

    @classmethod
    def from_documents(
        cls, documents: Sequence[tuple[str, Mapping[str, Any]]], profile: str | None
    ) -> "Configuration":
        """Read named TOML documents, the weakest first. A profile goes over all of them."""
        configuration = cls()
        profiles = []
        for where, document in documents:
            top = dict(document)
            for name, table in _tables(top.pop("profile", {}), where, "profile").items():
                profiles.append((name, f"{where}, [profile.{name}]", table))
            configuration._add_document(top, where)
        for name, where, table in profiles:
            # The others are read too, so that a mistake in one shows before it matters.
            (configuration if name == profile else cls())._add_document(table, where)
        names = {name for name, _, _ in profiles}
        if profile is not None and profile not in names:
            hint = did_you_mean(profile, names) if names else "Add one, or leave out --profile."
            raise SwathError(f"there is no [profile.{profile}] in swath.toml. {hint}")
        return configuration

    def add(self, layer: Layer, origin: str) -> None:
        self.settings = self.settings.with_layer(layer)
        for name in layer:
            earlier = self.origins.get(name, []) if DEFINITIONS[name].combine else []
            self.origins[name] = [*earlier, origin]

    def flags_to_find_runs(self) -> list[str]:
        """Return the flags that a command with no flag and no profile needs to find this run."""
        unseen = ("a flag", self.workflows_file)
        return [
            word
            for name in WHERE_RUNS_ARE
            if any(o in unseen or "[profile." in o for o in self.origins.get(name, ()))
            for word in (f"--{name}", getattr(self.settings, name))
        ]

    def for_process(self, name: str, decorated: Layer) -> Settings:
        settings = self.settings
        own = [table.layer for table in self.processes.get(name, ())]
        label = reduce(Settings.with_layer, [decorated, *own], settings).label
        labelled = [table.layer for table in self.labels.get(label or "", ())]
        for layer in (decorated, *labelled, *own):
            settings = settings.with_layer({**layer, **self._image(layer.get("container"))})
        return self.place(name, settings) if self.place else settings

    def expand_images_with(self, expand: Expand) -> None:
        """Fill in the variables of each `container` from now on, so that it counts by them."""
        if not self.expand:
            self.expand = expand
            self.settings = self.settings.with_layer(self._image(self.settings.container))

    def _image(self, typed: str | None) -> Layer:
        if self.expand and typed and "$" in typed:  # the node itself finds a home folder
            return {"container": self.expand("container", typed)}
        return {}

    def _add_document(self, document: Mapping[str, Any], where: str) -> None:
        values = dict(document)
        for kind, found in (("process", self.processes), ("label", self.labels)):
            if kind == "label" and isinstance(values.get(kind), str):  # the setting, and no table
                continue
            for name, table in _tables(values.pop(kind, {}), where, kind).items():
                if kind == "label" and kind in table:
                    raise SwathError(f"{where}, [label.{name}]: a label cannot have a label.")
                layer = parse_layer(table, f"{where}, [{kind}.{name}]", for_process=True)
                found.setdefault(name, []).append(Table(where, layer))
        for name, table in _tables(values.pop("backend", {}), where, "backend").items():
            self.backends.setdefault(name, {}).update(table)
        rules = values.pop("rule", [])
        if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
            raise SwathError(f"{where}: start each rule with [[rule]], in double brackets.")
        self.rules += [parse_rule(rule, f"{where}, rule {n}") for n, rule in enumerate(rules, 1)]
        for name, value in values.items():
            if name not in DEFINITIONS and isinstance(value, dict | list):
                known = {*_TABLES, *DEFINITIONS} - {name}
                raise SwathError(f"{where}: unknown setting {name!r}. {did_you_mean(name, known)}")
        self.add(parse_layer(values, where), where)


def _tables(value: object, where: str, kind: str) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict) or not all(isinstance(v, dict) for v in value.values()):
        raise SwathError(f"{where}: the settings of a {kind} go under [{kind}.NAME].")
    return value
