"""This module carries a run's state to its journals, and back."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from swath.model.tasks import Result
from swath.state.entries import Attempt, Attempts, Entry
from swath.state.run import EndedAttempt, RunState
from swath.state.tasks import RetryState
from swath.store import journal
from swath.store.layout import RunName, Store
from swath.store.leases import Lease
from swath.store.logs.outputs import OutputReader


def replay(
    store: Store,
    run: RunName,
    state: RunState,
    outputs: OutputReader,
    before: float = math.inf,
    read_to: dict[int, int] | None = None,
) -> Iterator[Entry]:
    """Apply the entries of the journals `before` that number, and yield each once it is applied.

    `read_to` has the offset at which to go on in each, and is kept up to date.
    """
    read_to = {} if read_to is None else read_to
    for number in (each for each in store.journals(run) if each < before):
        for entry, end in journal.read(store.volume, run.journal(number), read_to.get(number, 0)):
            read_to[number] = end
            if isinstance(entry, Attempts):
                state.end_attempts(_verdicts_in(entry, outputs))
            else:
                state.apply(entry)
            yield entry


def journal_verdicts(state: RunState, lease: Lease) -> list[EndedAttempt]:
    """Move the state's new verdicts into the lease's journal, and return them."""
    verdicts = state.take_ended()
    for _, alike in groupby(verdicts, attrgetter("reused")):
        lease.journal.add(attempts_entry(list(alike), lease.outputs))
    return verdicts


def attempts_entry(verdicts: Sequence[EndedAttempt], outputs: OutputReader) -> Attempts:
    """Build the entry for some verdicts, all of which are reused or none."""
    results = [ended.result for ended in verdicts]
    are_successes = set(map(attrgetter("cause", "message", "host"), results)) == {(None, "", "")}
    if are_successes and (placed := outputs.single_places([each.output for each in results])):
        rows = zip(verdicts, results, placed[1], strict=True)
        quick = [Attempt(e.task, e.attempt, 0, [at], r.seconds, r.exit_code) for e, r, at in rows]
        return Attempts([placed[0]], quick, verdicts[0].reused)
    logs: dict[tuple[str, int], int] = {}
    attempts = []
    for ended in verdicts:
        result = ended.result
        path_and_salt, offsets = outputs.place(result.output)
        attempts.append(
            Attempt(
                ended.task,
                ended.attempt,
                logs.setdefault(path_and_salt, len(logs)),
                list(offsets),
                result.seconds,
                result.exit_code,
                result.cause,
                result.message and journal.printable(result.message),
                ended.next,
                result.host,
            )
        )
    return Attempts(list(logs), attempts, verdicts[0].reused)


def _verdicts_in(entry: Attempts, outputs: OutputReader) -> list[EndedAttempt]:
    logs = [outputs.log_number(*log) for log in entry.logs]
    refer = outputs.output_ref
    return [
        EndedAttempt(
            a.task,
            a.attempt,
            Result(
                a.cause, a.exit_code, a.seconds, a.message, refer(logs[a.log], a.offsets), a.host
            ),
            a.next and RetryState(*a.next),
            entry.reused,
        )
        for a in entry.attempts
    ]
