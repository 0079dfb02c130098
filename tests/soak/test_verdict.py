"""The soak's own judgement, which is the only part of it that runs with the tests."""

import json

from tests.soak.verdict import executions, wrong_results
from tests.soak.workflow import __file__ as workflow


def test_right_results_pass_and_any_others_do_not(user):
    notes = user.write("notes", "")
    printed = user.swath("run", workflow, "items=3", f"notes={notes}").stdout.decode()
    assert wrong_results(printed, 3) == []
    assert executions(notes.read_text()) == {"once": 6}
    a, b, c = json.loads(printed)
    for results in ([a, b], [a, c, b], [a, b, [2, b[1]]]):
        assert wrong_results(json.dumps(results), 3)
    assert wrong_results(printed * 2, 3)


def test_a_task_that_had_finished_is_told_from_one_that_was_cut_short():
    for events, history in {
        "began": "unfinished",
        "began began ended": "cut short",
        "began ended began": "finished",
        "began began ended ended": "finished",
    }.items():
        notes = "".join(f"{event} square-1 node1 0.0\n" for event in events.split())
        assert executions(notes) == {history: 1}
