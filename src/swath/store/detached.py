"""A detached run as its journals have it, and the mark that asks for any run to be cancelled."""

from typing import NamedTuple

from swath.store import journal
from swath.store.layout import RunName, Store

# The submitter writes the first journal. Whoever first sees that all is over writes the verdicts.
_VERDICTS = 2


class Submission(NamedTuple):
    """A task's number is its index."""

    run: RunName
    claim: journal.Claim
    terms: journal.Detached
    intents: list[journal.Intent]
    ids: dict[int, str]  # by array; one that ended before its id was known has none

    @property
    def jobs(self) -> list[str]:
        return list(self.ids.values())


def terms_of(store: Store, run: RunName) -> journal.Detached | None:
    last = journal.read_last(store.volume, run.journal(1))
    return last[-1] if last and isinstance(last[-1], journal.Detached) else None


def read_submission(store: Store, run: RunName) -> Submission | None:
    """None unless the run is detached."""
    terms, claim = terms_of(store, run), journal.read_claim(store.volume, run.journal(1))
    if not (terms and claim):
        return None
    intents, ids = {}, {}
    for entry, _ in journal.read(store.volume, run.journal(1)):
        if isinstance(entry, journal.Intent):
            intents[entry.array] = entry
        elif isinstance(entry, journal.Accepted):
            ids[entry.array] = entry.job
        elif isinstance(entry, journal.Refused):
            intents.pop(entry.array, None)
    return Submission(run, claim, terms, list(intents.values()), ids)


def read_verdicts(store: Store, run: RunName) -> list[journal.Entry]:
    return [entry for entry, _ in journal.read(store.volume, run.journal(_VERDICTS))]


def write_verdicts(store: Store, submission: Submission, entries: list[journal.Entry]) -> None:
    """Rivals have seen the same logs, so it matters little which one wins."""
    run = submission.run
    known = read_verdicts(store, run) if _VERDICTS in store.journals(run) else []
    if not any(isinstance(entry, journal.End) for entry in known):
        data = b"".join(map(journal.encode, [submission.claim, *entries]))
        store.volume.replace(run.journal(_VERDICTS), data)


def followers(store: Store, run: RunName) -> list[RunName]:
    """Those that wait for it, however indirectly. The most distant come first."""
    direct: dict[RunName, list[RunName]] = {}
    for other in store.runs():
        terms = terms_of(store, other)
        for wait in terms.waits if terms else ():
            direct.setdefault(RunName(*wait.run), []).append(other)
    found = [run]
    for each in found:
        found += direct.pop(each, ())
    return list(dict.fromkeys(reversed(found[1:])))


def ask_to_cancel(store: Store, run: RunName, driver: int) -> None:
    """It names a journal, so that it does not stop a later driver."""
    store.volume.create(f"{run.folder}/cancel-{driver}", [])


def is_asked_to_cancel(store: Store, run: RunName, driver: int) -> bool:
    return f"cancel-{driver}" in store.volume.list(run.folder)
