"""Finds a backend by name, and imports only that one."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import msgspec

from swath.backends.base import Backend
from swath.model.errors import SwathError, did_you_mean
from swath.model.units import parse_time
from swath.transport.shell import DEFAULT_TIMEOUT_SECONDS, LocalShell

_BUILT_IN = {
    "local": "swath.backends.local:Local",
    "slurm": "swath.backends.slurm:Slurm",
    "sge": "swath.backends.sge:GridEngine",
    "htcondor": "swath.backends.htcondor:HTCondor",
    "pbs": "swath.backends.pbs:Pbs",
    "torque": "swath.backends.torque:Torque",
    "lsf": "swath.backends.lsf:Lsf",
}


def open_backend(name: str, tables: Mapping[str, Mapping[str, Any]]) -> Backend[Any]:
    """`tables` holds every [backend.NAME]; all are checked, so that no mistake lies in wait."""
    options = {each: _options(each, tables.get(each, {})) for each in (name, *tables)}
    timeout = options[name].command_timeout
    try:
        seconds = parse_time(timeout) if timeout else DEFAULT_TIMEOUT_SECONDS
    except ValueError as error:
        raise SwathError(f"[backend.{name}]: command_timeout: {error}.") from None
    return _backend_class(name)(options[name], LocalShell(seconds))


def _backend_class(name: str) -> type[Backend[Any]]:
    if name not in _BUILT_IN:
        raise SwathError(f"there is no backend {name!r}. {did_you_mean(name, _BUILT_IN)}")
    module, _, attribute = _BUILT_IN[name].partition(":")
    found: type[Backend[Any]] = getattr(import_module(module), attribute)
    return found


def _options(name: str, table: Mapping[str, Any]) -> Any:
    options_type = _backend_class(name).options_type
    known = options_type.__struct_fields__
    for setting in table:
        if setting not in known:
            raise SwathError(
                f"[backend.{name}]: unknown setting {setting!r}. {did_you_mean(setting, known)}"
            )
    try:
        return msgspec.convert(table, options_type)
    except msgspec.ValidationError as error:
        raise SwathError(f"[backend.{name}]: {str(error).replace('$.', '')}.") from None
