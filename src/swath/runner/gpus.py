"""Shares an element's GPUs out among its slots, by the variables that each maker's driver reads."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..formats.environment import GPU_VARIABLES

_AMD_DRIVER = "/dev/kfd"
_AMD_FIRST = "ROCR_VISIBLE_DEVICES"  # there, the other variables count within what this one leaves


def listed_devices(environment: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the devices that each variable names, if it is set."""
    given = ((name, environment.get(name, "")) for name in GPU_VARIABLES)
    return {name: list(map(str.strip, text.split(","))) for name, text in given if text}


def share_of(
    slot: int, each: int, slots: int, devices: Mapping[str, list[str]], driver: str = _AMD_DRIVER
) -> dict[str, str]:
    """Return the variables that give a slot `each` GPUs of its own, if there are enough."""
    shares = {
        name: ",".join(listed[slot * each : (slot + 1) * each])
        for name, listed in devices.items()
        if len(listed) >= each * slots
    }
    if _AMD_FIRST in shares and os.path.exists(driver):
        from_zero = ",".join(map(str, range(each)))
        return {**dict.fromkeys(devices, from_zero), _AMD_FIRST: shares[_AMD_FIRST]}
    return shares
