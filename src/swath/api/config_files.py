"""This module reads the user's swath.toml, a workflow's, and the current folder's."""

import os
from typing import Any

from swath.model.configuration import Configuration
from swath.model.errors import SwathError
from swath.model.settings import Layer

_FILE_NAME = "swath.toml"
_LARGEST_BYTES = 1024 * 1024


def users_own_file() -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(folder, "swath", _FILE_NAME)


def load_configuration(
    given: Layer, origin: str, profile: str | None = None, workflow: str = ""
) -> Configuration:
    """Read the files, and lay over them what is `given` by flags or a call's arguments.

    `workflow` is the path of the Python file that is run, if there is one.
    """
    paths = [users_own_file(), _FILE_NAME]
    real = os.path.realpath(workflow) if os.path.islink(workflow) else workflow
    beside = os.path.join(os.path.dirname(real), _FILE_NAME)
    # A file that was read twice would run its `setup` twice.
    is_another = os.path.lexists(beside) and not any(_is_same(beside, each) for each in paths)
    paths[1:1] = [beside] * is_another
    documents = [(path, read_toml(path)) for path in paths if os.path.lexists(path)]
    configuration = Configuration.from_documents(documents, profile)
    configuration.workflows_file = beside if is_another else ""
    configuration.add(given, origin)
    if configuration.settings.host and "on" not in configuration.origins:
        configuration.add({"on": "auto"}, "the default with a host")
    return configuration


def _is_same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def read_text(path: str) -> str:
    """Read a small file of settings or parameters."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
        if len(data) > _LARGEST_BYTES:
            raise SwathError(f"{path} is over 1 MB, which is too large for a file of settings.")
        # Scripts and paths get the file's own bytes, in any locale.
        return os.fsdecode(data.decode("utf-8-sig").encode())
    except OSError as error:
        raise SwathError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SwathError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_toml(path: str) -> dict[str, Any]:
    import tomllib

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = 'Text needs straight quotes, as in memory = "4G"; a path with \\ needs single ones.'
        raise SwathError(f"{path} is not valid TOML: {error}. {slip_in(text) or hint}") from None


def slip_in(text: str) -> str:
    """Name what pasting has left in a file that cannot be parsed, if anything."""
    if "\N{NO-BREAK SPACE}".encode() in os.fsencode(text):
        return "It has a no-break space, as text from a web page may. Type a plain one there."
    if text.lstrip().startswith("```"):
        return "Remove the lines of ``` around it."
    return (
        "Its lines end in CR alone. Save it with LF." if "\r" in text and "\n" not in text else ""
    )
