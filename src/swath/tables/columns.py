"""Matches a name in a command or a function to a sheet's column."""

import re
import unicodedata
from collections.abc import Sequence


def fold(name: str) -> str:
    """Return a form that is the same for "Sample ID", "sample_id" and "sample-id"."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def find_column(columns: Sequence[str], name: str) -> int | None:
    if name != name.strip():  # `{ sample }` is a shell's or awk's block
        return None
    wanted = fold(name)
    return next((n for n, column in enumerate(columns) if fold(column) == wanted), None)
