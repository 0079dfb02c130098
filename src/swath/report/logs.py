"""`swath logs`."""

from typing import BinaryIO

from swath.formats.log import Stream
from swath.model.errors import SwathError
from swath.report.text import one_line, task_name, what_happened
from swath.store.history import History, TaskState

_TASKS_AHEAD = 2000


def write_logs(
    history: History, stdout: BinaryIO, stderr: BinaryIO, *, index: int | None, failed: bool
) -> None:
    """Each task's latest attempt, stream to stream, with a heading if it did not succeed."""
    rows = [row for row in history.tasks() if index in (None, row.source_index)]
    if index is not None and not rows:
        raise SwathError(f"run {history.run} has no task {index}. Tasks count from 0.")
    rows = [row for row in rows if row.state is TaskState.FAILED or not failed]
    for position, row in enumerate(rows):
        if position % _TASKS_AHEAD == 0:
            ahead = rows[position : position + _TASKS_AHEAD]
            history.outputs.expect(each.result.output for each in ahead if each.result)
        if not row.result:
            continue
        if row.result.cause:
            name, label = (
                task_name(row.process, row.source_index),
                one_line(history.label(row.task)),
            )
            stdout.flush()
            stderr.write(f"==> {name} {what_happened(row.result)}\n==> $ {label}\n".encode())
            stderr.flush()
        stdout.writelines(history.outputs.read(row.result.output, Stream.STDOUT))
        for data in history.outputs.read(row.result.output, Stream.STDERR):
            stdout.flush()
            stderr.write(data)
            stderr.flush()
    stdout.flush()
