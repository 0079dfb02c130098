"""Files of the store that were cut short or changed."""

import pytest

from swath.formats import frames, log
from swath.model.errors import StoreError
from swath.state.tasks import TaskState
from swath.store.history import History
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.volumes.folder import Folder

MAP = ("map", "--resume", "--name", "work")


def the(user, pattern):
    (path,) = user.folder.glob(f".swath/{pattern}")
    return path


def change(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def test_an_archive_that_is_damaged_during_a_run_is_made_again(user):
    command = "[ {} != 0 ] || : > .swath/*.pyz; echo {}"
    assert user.swath("map", "-j1", "--group=1", "--count=2", command).lines == ["0", "1"]


def test_a_changed_manifest_is_never_run(user):
    command = "echo {} >> ran; sed -i s/first/wrong/g .swath/runs/*/manifest*; false"
    done = user.swath("map", "--retries=1", command, ":::", "first", code=2)
    assert "manifest-local is damaged" in done.stderr
    assert user.lines_of("ran") == ["first"]


@pytest.mark.parametrize("has_ended", [True, False])
def test_a_task_whose_log_is_damaged_runs_again(user, has_ended):
    words = (*MAP, "echo {} >> ran; printf '{}-early%0300000d' 0", ":::", "a", "b")
    whole = user.swath(*words).stdout
    change(the(user, "runs/*/logs/*.log"), b"a-early", b"x-early")
    damaged = user.swath("logs", code=2)
    assert "is damaged" in damaged.stderr
    assert damaged.stdout.startswith(b"b-early")
    if not has_ended:
        change(the(user, "runs/*/journal-1"), b"finished", b"torn....")
    assert user.swath(*words).stdout == whole
    assert sorted(user.lines_of("ran")) == ["a", "a", "b"]


def test_a_journal_that_was_cut_short_gives_no_task_the_result_of_another(user):
    user.swath(*MAP, "echo", ":::", "a", "b")
    journal = the(user, "runs/*/journal-1")
    journal.write_bytes(journal.read_bytes()[: frames.claimed_size(journal.read_bytes())])
    assert user.swath(*MAP, "echo", ":::", "c", "d").lines == ["c", "d"]


def test_a_run_whose_claim_is_damaged_can_be_looked_at_and_is_not_awaited_for_ever(user):
    user.swath(*MAP, "echo", ":::", "a")
    journal = the(user, "runs/*/journal-1")
    change(journal, b"Claim", b"Clxim")
    assert "1 done" in user.swath("wait").stderr
    assert "its journal is damaged" in user.swath("status").stdout.decode()
    user.swath("report")
    change(journal, b"finished", b"torn....")
    assert "lost its driver" in user.swath("wait", code=2).stderr
    assert user.swath("logs", "--follow").lines == ["a"]


def test_damaged_verdicts_of_a_detached_run_are_made_again(user):
    user.swath("submit", "echo a")
    user.swath("wait")
    change(the(user, "runs/*/journal-2"), b"finished", b"torn....")
    assert user.swath("logs", "--follow").lines == ["a"]
    assert b"finished" in the(user, "runs/*/journal-2").read_bytes()


@pytest.mark.parametrize("start", [0, 4096, -4096])
def test_a_damaged_index_is_rebuilt(user, start):
    words = (*MAP, "echo", ":::", "a")
    user.swath(*words)
    user.swath(*words)
    (index,) = user.folder.parent.glob("tmp/*/*.sqlite")
    data = index.read_bytes()
    index.write_bytes(data[:start].ljust(len(data), b"\xff"))
    assert "1 reused" in user.swath(*words).stderr


@pytest.mark.parametrize("body", [b"\0short", bytes(21) + b"{", bytes(21) + b"{}", b"\x63" * 99])
def test_an_intact_record_of_an_unknown_form_asks_for_an_upgrade(tmp_path, body):
    volume, run = Folder(str(tmp_path)), RunName("work", 1)
    volume.make_folder(run.logs)
    volume.create(f"{run.logs}/node.log", [frames.frame(body, 7)])
    with pytest.raises(StoreError, match="Upgrade swath"):
        list(Logs(volume, run, 7, OutputReader(volume)).read_all())


def test_an_array_that_a_journal_has_lost_keeps_its_number(user):
    user.swath(*MAP, "echo", ":::", "a")
    journal = the(user, "runs/*/journal-1")
    journal.write_bytes(journal.read_bytes()[: frames.claimed_size(journal.read_bytes())])
    (journal.parent / "manifest-7").touch()  # as an array leaves that still waits in a queue
    user.swath(*MAP, "echo", ":::", "b")
    assert "-8@" in user.status()["jobs"][0]


@pytest.mark.parametrize(("element", "task"), [(0, 99), (99, 0)])
def test_a_record_that_does_not_fit_the_journal_is_passed_over(user, element, task):
    user.swath(*MAP, "echo", ":::", "a")
    change(the(user, "runs/*/journal-1"), b"finished", b"torn....")
    store, run = Store.at(str(user.folder / ".swath")), RunName("work", 1)
    stray = log.encode(log.Writer(1, 1, element), 0, log.TaskStart(task, 1, 0))
    salt = History(store, run, 0).claims[0].salt
    store.volume.create(f"{run.logs}/stray.log", [frames.frame(stray, salt)])
    assert [row.state for row in History(store, run, 0).tasks()] == [TaskState.DONE]
