"""Tells a misspelt `[process.NAME]` or label from one that is meant for another workflow."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from swath.api.config_files import users_own_file
from swath.flow.process import NAMES
from swath.model.configuration import Configuration
from swath.model.errors import SwathError, did_you_mean, say
from swath.state import entries
from swath.store import journal
from swath.store.layout import Store

_DEEPEST = 3
_MOST_FOLDERS = 2000
_FIRST_ENTRIES = 5  # of a journal, among which is its graph


def check_tables(configuration: Configuration, labels: Iterable[str | None], store: Store) -> None:
    """Raise `SwathError` for each table of a process that no workflow here is known to have."""
    used = set(filter(None, labels))
    for label in sorted(used - configuration.labels.keys()):
        for near in get_close_matches(label, configuration.labels.keys() - used, n=1):
            where = configuration.labels[near][-1].where
            say(f"the label {label!r} has no table, and nothing has [label.{near}] of {where}.")
    if not (stray := configuration.processes.keys() - NAMES):
        return
    script = getattr(sys.modules["__main__"], "__file__", None)
    folders = {".", os.path.dirname(configuration.workflows_file) or "."}
    if not (stray := stray - _functions_in(folders)):
        return
    ran, mistakes = _processes_of_runs(store), []
    for name in sorted(stray):
        where = configuration.processes[name][-1].where
        words = f"{where} has [process.{name}], but there is none. {did_you_mean(name, NAMES)}"
        # A notebook may define it in a later cell.
        if name in ran or where.startswith(users_own_file()) or not script:
            say(words)
        else:
            mistakes.append(words)
    if mistakes:
        cure = "A table for a workflow elsewhere belongs in the swath.toml beside that one's file."
        raise SwathError("\n".join([*mistakes, cure]))


def _functions_in(folders: Iterable[str]) -> set[str]:
    """Return the functions of the files near these folders that use swath. It runs none."""
    names = set()
    for folder, files in (each for top in folders for each in islice(_walk(top), _MOST_FOLDERS)):
        for file in (Path(folder, name) for name in files if name.endswith((".py", ".ipynb"))):
            with suppress(OSError):
                if file.is_file() and "swath" in (text := file.read_text("utf-8", "replace")):
                    names.update(re.findall(r"\bdef (\w+)", text))
    return names


def _walk(top: str) -> Iterator[tuple[str, list[str]]]:
    """Yield folders with their files' names, the nearest first, since data may lie deep below."""
    folders = [(top, 0)]
    for folder, depth in folders:
        _, below, files = next(os.walk(folder), ("", [], []))
        yield folder, files
        if depth < _DEEPEST:
            folders += ((f"{folder}/{name}", depth + 1) for name in below if name[0] != ".")


def _processes_of_runs(store: Store) -> set[str]:
    """Return the processes in the latest run of each workflow in the store."""
    names: set[str] = set()
    for run in {run.stem: run for run in sorted(store.runs())}.values():
        for number in store.journals(run)[:1]:
            for entry, _ in islice(journal.read(store.volume, run.journal(number)), _FIRST_ENTRIES):
                names.update(entry.feeders if isinstance(entry, entries.Graph) else ())
    return names
