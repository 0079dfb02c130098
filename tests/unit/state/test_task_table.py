"""The table of tasks, and the pages that it drops."""

from swath.state.tasks import PAGE_SIZE, Move, TaskState, TaskTable


def test_a_page_goes_once_all_its_tasks_have_ended_and_a_straggler_keeps_only_its_own():
    table = TaskTable(lambda: 0)
    tasks = table.add("p", range(3 * PAGE_SIZE + 1), given=True)
    table.move((task for task in tasks if task != 5), Move.SUCCEED)
    table.drop_finished_pages()
    assert list(table.pages) == [0, 3]
    assert table.by_process() == {"p": {TaskState.DONE: len(tasks) - 1, TaskState.WAITING: 1}}
    assert table.name(table.add("q", [7], given=True)[0]) == ("q", 7)


def test_late_news_of_an_ended_task_changes_nothing():
    table = TaskTable(lambda: 0)
    tasks = table.add("p", range(PAGE_SIZE + 1), given=True)
    table.move(tasks, Move.FAIL)
    table.drop_finished_pages()
    for move in (Move.START, Move.RETURN, Move.SUCCEED):
        table.move(tasks, move)
    assert table.by_process() == {"p": {TaskState.FAILED: len(tasks)}}


def test_an_inherited_task_keeps_its_page_until_a_source_gives_it():
    table = TaskTable(lambda: 0)
    tasks = table.add("old", range(PAGE_SIZE), given=False)
    table.move(tasks, Move.SUCCEED)
    for task in tasks:
        table.drop_finished_pages()
        assert table.pages
        table.give(task, "new", task)
    table.drop_finished_pages()
    assert not table.pages
    assert table.by_process() == {"new": {TaskState.DONE: PAGE_SIZE}}
