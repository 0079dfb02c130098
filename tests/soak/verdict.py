"""What a soak's results should be, and what its tasks' own notes say of their executions."""

import hashlib
import json
from collections import Counter, defaultdict


def wrong_results(printed, items):
    """Complaints about what the last driver printed."""
    try:
        results = json.loads(printed)
    except ValueError:
        return [f"the output is not one list of results: {printed[:200]!r}"]
    if len(results) != items:
        return [f"there are {len(results):,} results for {items:,} items"]
    return [f"item {n} gave {got}" for n, got in enumerate(results) if got != _result_of(n)]


def _result_of(n):
    lines = [f"{n} squared is {n * n}", *(() if n % 100 else range(1, 20001))]
    return [n, hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()]


def executions(notes):
    """Count the tasks that ran `once`, and again although `finished` or because `cut short`."""
    events = defaultdict(list)
    for line in notes.splitlines():
        event, task, _, _ = line.split()
        events[task].append(event)
    return Counter(map(_history, events.values()))


def _history(events):
    if "ended" not in events:
        return "unfinished"
    if events.count("began") == 1:
        return "once"
    return "finished" if "ended" in events[:-1] else "cut short"
