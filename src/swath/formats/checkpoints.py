"""Names what the store holds for a task's checkpoint. Driver and runner share these names.

    checkpoints/KEY-SALT-TASK/   its home, named after the task that it was made for
      owner-N      a later run has taken it over for this task; if it is empty, nobody may
      claim-N      an execution holds it, or waits to: the highest has the right to it
      busy-N-M     that execution has seen a higher claim, and is ending its task
      free-N       that execution, and all that it started, will write no more
      saved-N      the task that stands at place N among its equals has changed it
      failed-N     that attempt of a detached task has failed
      seen-HOST    the names that this host may still have in its cache
      copy-N/files the task's folder, as claim N copied it; a draft-N is not yet whole
      now          the link through which the task reaches it
      index-N-M    in a bucket: one whole version of the folder, whose files are in `data`

No lock is used. Each mark is created only if it is absent, so of two rivals one gets it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

FOLDER = "checkpoints"
HOME = r"([0-9a-f]{32}|none)-([0-9a-f]{8})-(\d+)"
MEMBER = r"(owner|claim|busy|free|saved|failed|copy|draft|index|now)(-\d+)*|data|seen-.+|\.nfs\w+"
SAVED = "saved"


def numbered(kind: str, names: Iterable[str]) -> list[int]:
    """Return the numbers of the marks of one kind, in order."""
    matches = (re.fullmatch(rf"{kind}-([0-9]+)", name) for name in names)
    return sorted(int(match[1]) for match in matches if match)
