"""This module tells where the files that a failed task left can be looked at."""

import os
from collections.abc import Iterator, Sequence
from shlex import quote

from swath.formats.left_files import MOST_BYTES, MOST_FAILURES, MOST_FILES, LeftFiles
from swath.model.units import format_size
from swath.report.text import one_line

_MOST_NAMED = 4


def describe_left(left: LeftFiles | None) -> Iterator[str]:
    if not left:
        return
    if left.folder:
        folder = quote(left.folder.removeprefix(os.path.join(os.getcwd(), "")))
        yield f"It left {_listed(left.kept)}, kept in {one_line(folder, 1000)}"
    if left.not_kept:
        limits = f"{format_size(MOST_BYTES)} and {MOST_FILES} files"
        yield f"Not kept: {_listed(left.not_kept)}. A failure keeps up to {limits}."
    elif left.error:
        yield f"The files that it left are not kept: {one_line(left.error)}."
    elif not left.folder:
        yield (
            f"Its files are not kept, as those of {MOST_FAILURES} other failures of its process "
            "are. swath logs --failed says where."
        )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(one_line(name, 100) for name in names[:_MOST_NAMED])
    return shown + " and more" * (len(names) > _MOST_NAMED)
