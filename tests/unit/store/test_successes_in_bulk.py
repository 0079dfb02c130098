"""Successes that are read in bulk leave a run's state as they would one by one."""

from hypothesis import given, settings
from hypothesis import strategies as st

from swath.formats import frames, log
from swath.formats.causes import Cause
from swath.state.tasks import TaskState
from swath.store.layout import RunName
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.volumes.folder import Folder
from tests.unit.plan.planner import START, Planner

RUN = RunName("run", 1)
FATES = st.sampled_from([*["success"] * 8, "failure", "lost", "twice", "chunk", "stranger"])


def records_of(task, fate):
    task = 1000 if fate == "stranger" else task
    cause, chunks = Cause.EXIT if fate == "failure" else None, int(fate == "chunk")
    end = log.TaskEnd(
        task, 1, cause, int(bool(cause)), 0.5, 0, 0, chunks, "", (b"o", b"", b"v", b"")
    )
    records = [log.TaskStart(task, 1, task), *[log.Chunk(task, 0, b"c")] * chunks, end]
    return records * (1 + (fate == "twice"))


def state_after(folder, fates, in_bulk):
    planner, volume = Planner(group=len(fates)).add(len(fates)), Folder(str(folder))
    (submit,) = planner.submits()
    state, outputs, (element,) = planner.state, OutputReader(volume), submit.array.elements
    events = list(Logs(volume, RUN, 0, outputs, in_bulk=in_bulk).read_all())
    state.read(events)
    ended = state.take_ended()
    values = [outputs.whole(each.result.output, log.Stream.VALUE) for each in ended]
    counts = [state.tasks.total(each) for each in TaskState]
    record, seconds = element.record, state.stats["p"].task_seconds
    own = element.begun, element.held, element.running, record.successes
    return (ended, values, counts, own, seconds, state.logged_at), len(events)


def write_log(folder, fates):
    records = [(START, "")] + [
        (r, fate) for n, fate in enumerate(fates) for r in records_of(n, fate)
    ]
    (folder / RUN.logs).mkdir(parents=True)
    (folder / RUN.logs / "node.log").write_bytes(
        b"".join(
            frames.frame(log.encode(log.Writer(9, 1, 0), sequence, record), 0)
            for sequence, (record, fate) in enumerate(records)
            if not (fate == "lost" and type(record) is log.TaskEnd)
        )
    )


@settings(max_examples=150)
@given(st.lists(FATES, min_size=1, max_size=30))
def test_the_state_is_the_same(tmp_path_factory, fates):
    write_log(folder := tmp_path_factory.mktemp("store"), fates)
    assert state_after(folder, fates, True)[0] == state_after(folder, fates, False)[0]


def test_they_are_one_event(tmp_path):
    write_log(tmp_path, fates := ["success"] * 20)
    assert state_after(tmp_path, fates, True)[1] == 2


def test_a_series_is_logged_as_single_calls_are():
    writer = log.Writer(1, 2, 3)
    end = log.TaskEnd(4, 1, None, 0, 0.5, 0.25, 7, 0, "", (b"", b"", b"value", b""))
    singly = [log.encode(writer, 8, log.TaskStart(4, 1, 6.0)), log.encode(writer, 9, end)]
    assert log.encode_successes(writer, 8, [(4, 1, 6.0, 0.5, 0.25, 7, b"value")]) == singly
