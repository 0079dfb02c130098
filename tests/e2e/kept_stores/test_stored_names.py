"""Names that stores hold, and that the kept stores lack or can check under only one Python.

A renamed field that has a default would be dropped from old journals without a word.
"""

import pickle
import zlib

import msgspec
import pytest

from swath.formats import frames
from swath.model.origins import Input, Origin, unpack
from swath.store import journal
from swath.store.volumes.folder import Folder

# Keys hash the module that defines each of these, so a re-export does not make up for a move.
DEFINED_IN = {
    "api.detached": "Run attach submit",
    "api.executor": "Executor",
    "api.reports": "Failure Report",
    "api.workflows": "run",
    "flow.binding": "Parameters",
    "flow.calls": "ProcessProgram run_call _input _code _cached _drivers_own",
    "flow.channel": "Channel",
    "flow.files": "File",
    "flow.outputs": "Text Optional optional",
    "flow.process": "Process python shell",
    "flow.template": "Definition",
    "formats.manifest": "Kind",
    "model.errors": "SwathError",
}

JOURNAL_SALT = 0x4A524E4C
# Every entry of format 1, with no field at its default.
ENTRIES = msgspec.json.decode("""[
  {"type": "Claim", "version": 1, "time": 1.5, "host": "h", "pid": 2, "salt": 3, "backend": "b",
   "title": "t", "folder": "/f", "reuses": false, "process": "p", "turn": 2.5, "pools": ["l"]},
  {"type": "Graph", "feeders": {"b": ["a"]}, "is_partial": true, "forced": ["b"]},
  {"type": "Beat", "time": 1.5},
  {"type": "Tasks", "time": 1.5, "first": 0, "process": "a", "indices": [1], "places": [2]},
  {"type": "Intent", "time": 1.5, "array": 1, "tag": "t", "process": "a", "groups": [[0]],
   "resources": {"cpus": 1, "memory": 2, "time": 3.5, "disk": 4, "gpus": {"count": 5, "model": "m"},
                 "queue": "q", "account": "a", "priority": 6, "cluster_options": ["-x"],
                 "nodes": 2, "whole_node": true},
   "pack": 2, "throttle": 3, "guessed": true, "checked": true, "manifest": "m", "offset": 4,
   "conda": ["jq", "/e"],
   "setup": ["s"], "retries": 1, "pool": "p", "pulse_seconds": 2.5, "avoid_hosts": ["h"],
   "lingers": true, "job": "j", "places": [[1, 2, 3, 4]]},
  {"type": "Accepted", "array": 1, "job": "j"},
  {"type": "Refused", "array": 1},
  {"type": "Withdrawing", "array": 1},
  {"type": "Withdrawn", "array": 1, "elements": [2]},
  {"type": "Died", "elements": [[1, 2]], "released": [[3, 4]]},
  {"type": "Attempts", "logs": [["l", 1]], "reused": true,
   "attempts": [[1, 2, 3, [4], 5.5, 6, "memory", "m", [7, 8, true, 9], "h"]]},
  {"type": "Detached", "time": 1.5, "tasks": 1, "retries": 2, "waits": [[["r", 3], true]],
   "jobs": ["j"], "doom": "d", "after_any": [["s", 4]], "after_any_jobs": ["k"]},
  {"type": "End", "time": 1.5, "how": "stopped", "reason": "r", "polls": 1, "ignored": 2}
]""")
STORED = {entry["type"]: entry for entry in ENTRIES}
STORED["Tasks"]["keys"] = b"k" * 16
STORED["Tasks"]["origins"] = [b"tasks", b"shared", {b"key": b"joined"}]


@pytest.mark.parametrize("module", DEFINED_IN)
def test_what_pickles_and_keys_name_stays_in_its_module(module):
    for name in DEFINED_IN[module].split():
        found = pickle.loads(f"cswath.{module}\n{name}\n.".encode())
        assert (found.__module__, found.__qualname__) == (f"swath.{module}", name)


@pytest.fixture
def read(tmp_path):
    def read(stored):
        body = msgspec.msgpack.encode([stored])
        (tmp_path / "journal").write_bytes(frames.frame(body, JOURNAL_SALT))
        ((entry, _),) = journal.read(Folder(str(tmp_path)), "journal")
        return entry

    return read


@pytest.mark.parametrize("kind", STORED)
def test_a_journal_entry_keeps_its_stored_names(read, kind):
    ((_, body),) = frames.scan(journal.encode(read(STORED[kind])), JOURNAL_SALT)
    assert msgspec.msgpack.decode(body) == [STORED[kind]]


def test_fields_that_are_stored_without_names_keep_their_order(read):
    (attempt,), (wait,) = read(STORED["Attempts"]).attempts, read(STORED["Detached"]).waits
    assert (attempt.task, attempt.attempt, attempt.log, attempt.offsets) == (1, 2, 3, [4])
    assert (attempt.seconds, attempt.exit_code, attempt.message) == (5.5, 6, "m")
    (place,) = read(STORED["Intent"]).places
    assert (place.job_index, place.execution, place.array, place.element) == (1, 2, 3, 4)
    assert (wait.run, wait.paired) == (("r", 3), True)
    origins = read(STORED["Tasks"]).origins
    assert (origins.tasks, origins.shared) == (b"tasks", b"shared")
    stored = [[{"code": 1}, [["n", 2, b"/p", b"k"]], [["a", 3]]]]
    inputs = [Input(name="n", digest=2, path=b"/p", key=b"k")]
    assert unpack(zlib.compress(msgspec.msgpack.encode(stored))) == [
        Origin(parts={"code": 1}, inputs=inputs, after=[("a", 3)])
    ]
