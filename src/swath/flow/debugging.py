"""Makes one task's call in the foreground, for `swath debug`: python -m ... FILE [--pdb]."""

import os
import pdb
import pickle
import sys
from pathlib import Path

from swath.flow import calls
from swath.formats import fields


def main(request: str, *flags: str) -> int:
    program, body, *python_path = fields.split(Path(request).read_bytes())
    sys.path[:] = dict.fromkeys([*map(os.fsdecode, python_path), *sys.path])
    raised = []

    def after_error(error: BaseException) -> None:
        raised.append(error)
        if flags:
            pdb.post_mortem(error.__traceback__)

    calls.after_error = after_error
    succeeded, _, message = pickle.loads(program)(body)
    if not (succeeded or raised):
        print(message, file=sys.stderr)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
