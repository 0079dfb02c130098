"""This module parses the `host` setting."""

import re
from typing import NamedTuple

_LOGIN = r"(?:\w[^\s/:'\"`$;&|<>()]*@)?"
_NAME = r"(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_AS_FOR_SCP = re.compile(rf"({_LOGIN}{_NAME})(?::(?!//)([^\0]*))?")
_AS_URL = re.compile(rf"(ssh://{_LOGIN}{_NAME}(?::\d+)?)(?:/([^\0]*))?")


class Address(NamedTuple):
    """An address names a login node, and the folder there in which tasks run."""

    destination: str  # as ssh takes it
    folder: str  # relative to the home folder


def parse_address(text: str) -> Address:
    if match := _AS_URL.fullmatch(text):
        return Address(match[1], match[2] or "")
    if match := _AS_FOR_SCP.fullmatch(text):
        return Address(re.sub(r"[][]", "", match[1]), match[2] or "")
    raise ValueError(
        f"{text!r} is not a host. Write it like login.example.org or me@login.example.org:project, "
        "and put options for ssh in ~/.ssh/config"
    )
