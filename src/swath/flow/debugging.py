"""Makes one task's call in the foreground, for `swath debug`."""

import pdb
import pickle
import sys
from pathlib import Path

from swath.flow import calls
from swath.formats import fields


def make_call(request: str, *, post_mortem: bool) -> int:
    program, body = fields.split(Path(request).read_bytes())
    raised = []

    def after_error(error: BaseException) -> None:
        raised.append(error)
        if post_mortem:
            pdb.post_mortem(error.__traceback__)

    calls.after_error = after_error
    succeeded, _, message = pickle.loads(program)(body)
    if not (succeeded or raised):
        print(message, file=sys.stderr)
    return 0 if succeeded else 1
