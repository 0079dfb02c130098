"""One workflow that went wrong in several ways, for all the tests that only look."""

import tempfile
from pathlib import Path

import pytest

from tests.support.user import User

HOSTILE = "=1+1 <img src=x onerror=alert(1)></pre> \x1b[2J"
PIPELINE = f"""
import swath

@swath.shell(output="made.txt", retries=1, memory="4G", time="2h", env={{"GIVEN": "by env"}},
             setup="export PREPARED='by setup'")
def make(word: str, reference: swath.File):
    return '''
        echo "$word $SWATH_INDEX $SWATH_ATTEMPT $GIVEN $PREPARED"
        cat "$reference" > made.txt
        [ "$word" != flaky ] || [ $SWATH_ATTEMPT = 2 ]
        [ "$word" != bad ] || {{ echo {HOSTILE!r} >&2; exit 3; }}
    '''

@swath.python
def count(made: swath.File, hostile: str):
    secret = len(made.read_text())
    if __import__("os").environ["SWATH_INDEX"] == "1":
        raise ValueError(hostile)
    return secret

def main(reference: swath.File):
    made = make(swath.Channel(["good", "flaky", "bad"]), reference=reference)
    return count(made, hostile={HOSTILE!r})
"""


@pytest.fixture(scope="session")
def troubled():
    with tempfile.TemporaryDirectory(prefix="swath-test-") as home:
        user = User(Path(home))
        user.write("pipeline.py", PIPELINE)
        user.write("reference.txt", "eleven long")
        user.swath("run", "pipeline.py", "reference=reference.txt", "--name", "trouble", code=1)
        yield user
