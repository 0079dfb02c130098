"""Makes one task's call in the foreground, for `swath debug`."""

import pdb
import pickle
import sys
from pathlib import Path

from swath.flow import calls
from swath.flow.workers import pools
from swath.formats import fields


def make_call(request: str, *, post_mortem: bool) -> int:
    """Make the call in a file that has the program, the body, and each shared value by name."""
    program, body, *values = fields.split(Path(request).read_bytes())
    raised = []

    def after_error(error: BaseException) -> None:
        raised.append(error)
        if post_mortem:
            pdb.post_mortem(error.__traceback__)

    calls.after_error = after_error
    loaded = pickle.loads(program)
    pools.hand_down_program(program)
    succeeded, _, message = loaded(body, dict(zip(values[::2], values[1::2], strict=True)))
    if not (succeeded or raised):
        print(message, file=sys.stderr)
    return 0 if succeeded else 1
