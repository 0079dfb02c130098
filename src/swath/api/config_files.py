"""This module reads the user's and the project's swath.toml."""

import os
from typing import Any

from swath.model.configuration import Configuration
from swath.model.errors import SwathError
from swath.model.settings import Layer

_FILE_NAME = "swath.toml"
_LARGEST_BYTES = 1024 * 1024


def load_configuration(given: Layer, origin: str, profile: str | None = None) -> Configuration:
    """Read the files, and lay over them what is `given` by flags or a call's arguments."""
    own_folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    paths = (os.path.join(own_folder, "swath", _FILE_NAME), _FILE_NAME)
    documents = [(path, _read(path)) for path in paths if os.path.lexists(path)]
    configuration = Configuration.from_documents(documents, profile)
    configuration.add(given, origin)
    if configuration.settings.host and "on" not in configuration.origins:
        configuration.add({"on": "auto"}, "the default with a host")
    return configuration


def _read(path: str) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
        if len(data) > _LARGEST_BYTES:
            raise SwathError(f"{path} is over 1 MB, which is too large for a file of settings.")
        # Scripts and paths get the file's own bytes, in any locale.
        return tomllib.loads(os.fsdecode(data.decode("utf-8-sig").encode()))
    except OSError as error:
        raise SwathError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SwathError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = 'Text needs straight quotes, as in memory = "4G"; a path with \\ needs single ones.'
        if "\N{NO-BREAK SPACE}".encode() in data:
            hint = "It has a no-break space, as text from a web page may. Type a plain one there."
        raise SwathError(f"{path} is not valid TOML: {error}. {hint}") from None
