"""This module says where a process's conda environment lies, and how its tasks come to use it."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from shlex import quote
from typing import TYPE_CHECKING

from msgspec import DecodeError, json

from swath.formats.manifest import Header
from swath.model.conda import PYTHON, Conda
from swath.model.errors import SwathError
from swath.sites.base import Site

if TYPE_CHECKING:
    from swath.store.conda import StoredEnvironment

_STATE = "conda-meta/state"


def folder_of(site: Site, conda: Conda) -> str:
    """Return where the nodes find the environment, once it is made."""
    return conda.folder or _stored(site, conda).folder


def prepare(site: Site, conda: Conda) -> None:
    """Make the environment unless it exists, and check that it can run its process's tasks."""
    if not conda.folder:
        stored = _stored(site, conda)
        site.store.id  # noqa: B018 - makes the store, or finds that it cannot
        stored.make(site.say)
    python = os.path.realpath(f"{folder_of(site, conda)}/bin/python")
    if conda.for_calls and os.path.exists(python) and not python.endswith(f"/python{PYTHON}"):
        raise SwathError(
            f"Python tasks need Python {PYTHON}, as swath has, but conda = {conda.text} has "
            f"{os.path.basename(python)}. Give it python={PYTHON}, or use a shell process."
        )


def activation(folder: str) -> list[str]:
    """Return bash that does what `conda activate` does, so that the nodes need no conda."""
    exports = "".join(f" {quote(f'{name}={value}')}" for name, value in _variables(folder))
    return [
        # Or a program of the same name would quietly stand in for the environment's.
        f"test -d {quote(f'{folder}/conda-meta')}",
        f'export CONDA_PREFIX={quote(folder)}; export PATH="$CONDA_PREFIX/bin:$PATH"{exports}',
        'for swath_n in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do '
        '[ ! -e "$swath_n" ] || . "$swath_n" || :; done',
    ]


def with_its_python(header: Header, folder: str) -> Header:
    """Have calls made by the environment's Python, if it has one. Ours supplies what it lacks."""
    if not (header.python and os.path.exists(python := f"{folder}/bin/python")):
        return header
    library = f"{folder}/lib/python{PYTHON}"
    packages = [path for path in header.python_path if path.endswith("-packages")]
    standard = f"{sys.base_prefix}/{sys.platlibdir}/python3"
    project = [p for p in header.python_path if p not in packages and not p.startswith(standard)]
    its_own = [library, f"{library}/lib-dynload", f"{library}/site-packages"]
    return header._replace(python=python, python_path=[*project, *its_own, *packages])


def _stored(site: Site, conda: Conda) -> "StoredEnvironment":
    from swath.store.conda import StoredEnvironment

    if not site.nodes_see_our_files:
        raise SwathError(
            f"conda = {conda.text} would be made on this machine, whose files the nodes do not "
            "see. Give the folder of an environment that they have, or use a container."
        )
    return StoredEnvironment(site.script_volume, conda)


def _variables(folder: str) -> Iterator[tuple[str, str]]:
    """Yield the variables that its packages set, and then those that its owner has set."""
    import glob

    names = sorted(glob.glob("etc/conda/env_vars.d/*.json", root_dir=folder))
    for name in (*names, _STATE):
        with suppress(OSError, DecodeError), open(f"{folder}/{name}", "rb") as file:
            found = json.decode(file.read())
            variables = found.get("env_vars", {}) if name == _STATE else found
            yield from (each for each in variables.items() if each[1] != "***unset***")
