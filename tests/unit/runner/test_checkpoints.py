"""Claims and copies, in orders that real executions meet only rarely."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from swath.formats import fields, spec
from swath.runner.checkpoints import claims
from swath.runner.checkpoints.claims import Claim
from swath.runner.checkpoints.contents import Mirror
from swath.runner.checkpoints.homes import Superseded, home_at
from swath.runner.checkpoints.requeuing import Requeuing


class Execution:
    def __init__(self, place, array=1, scratch=""):
        self.home = home_at(place, scratch)
        self.claim = Claim(self.home, [0, array])

    def open(self, nodes=False):
        shared = not self.claim.await_earlier(0)
        path = self.home.open(self.claim.number, self.claim.confirm, shared=shared, nodes=nodes)
        self.claim.clear_earlier()
        return Path(path)

    def save(self):
        return self.home.save(self.claim.confirm)

    def end(self):
        self.home.close()
        self.claim.free()


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "_SILENT_SECONDS", 0)
    return f"{tmp_path}/checkpoints/{os.urandom(8).hex()}"


def test_an_execution_that_starts_late_leaves_the_newer_one_alone(place):
    newer = Execution(place, array=2)
    with pytest.raises(Superseded):
        Execution(place, array=1)
    newer.claim.confirm()


def test_an_old_listing_gives_no_claim_beside_the_highest(place, monkeypatch):
    for _ in range(3):
        (last := Execution(place)).open()
        last.end()
    home, answers = home_at(place), [[]]
    fresh = home.names
    monkeypatch.setattr(home, "names", lambda: answers.pop() if answers else fresh())
    assert Claim(home, [0, 1]).number == 4


def test_a_freed_folder_is_not_copied(place):
    first = Execution(place)
    (state := first.open() / "state").write_text("1")
    inode = state.stat().st_ino
    first.end()
    assert (Execution(place).open() / "state").stat().st_ino == inode


@pytest.mark.parametrize("nodes", [False, True])
def test_a_silent_holder_is_left_behind_even_if_a_waiter_came_and_went(place, nodes):
    before = Execution(place).open(nodes)
    with open(before / "state", "w", buffering=1) as held:
        held.write("early\n")
        Execution(place).end()
        after = (last := Execution(place)).open(nodes)
        held.write("late\n")
    assert (after / "state").read_text() == "early\n"
    assert after == (after.resolve() if nodes else before)
    assert [path.name for path in Path(place).glob("copy-*")] == ["copy-3"]
    last.end()


def test_one_that_is_overtaken_while_it_copies_removes_nothing(place):
    (Execution(place).open() / "state").write_text("1")
    slow, last = Execution(place), Execution(place)
    with pytest.raises(Superseded):
        slow.home.open(2, slow.claim.confirm, shared=True, nodes=False)
    assert Path(place, "copy-0/files/state").exists()
    assert (last.open() / "state").read_text() == "1"
    last.end()


def test_a_copy_sends_again_only_what_changed_meanwhile(tmp_path):
    sent = []

    def send(path):
        sent.append(os.path.basename(path))
        if sent[-1] == "large":
            (tmp_path / "small").write_text("changed")
        return path

    for name in ("large", "small"):
        (tmp_path / name).touch()
    assert Mirror(str(tmp_path), send, patient=True).catch_up(2)[1]
    assert sorted(sent) == ["large", "small", "small"]


@pytest.fixture
def in_bucket(bucket, tmp_path, place):
    made = []

    def start():
        made.append(Execution(f"{bucket.url}/{os.path.basename(place)}", scratch=str(tmp_path)))
        return made[-1], made[-1].open().resolve()

    yield start
    for each in made:
        each.home.close()


def write_version(folder, text):
    for name in "ab":
        (folder / name).write_text(text)


def test_a_version_that_is_sent_in_part_does_not_count(in_bucket, monkeypatch):
    first, folder = in_bucket()
    write_version(folder, "1")
    assert first.save()
    write_version(folder, "22")
    send = first.home._mirror._send

    def fail_for_one(path):
        if path.endswith("/b"):
            raise OSError("the machine is gone")
        return send(path)

    monkeypatch.setattr(first.home._mirror, "_send", fail_for_one)
    with pytest.raises(OSError, match="gone"):
        first.save()
    assert [path.read_text() for path in in_bucket()[1].iterdir()] == ["1", "1"]


def test_what_an_old_execution_sends_harms_no_newer_version(in_bucket):
    old, old_folder = in_bucket()
    write_version(old_folder, "1")
    old.save()
    new, new_folder = in_bucket()
    (new_folder / "a").write_text("new")
    new.save()
    write_version(old_folder, "late")
    with pytest.raises(Superseded):
        old.save()
    assert [path.read_text() for path in sorted(in_bucket()[1].iterdir())] == ["new", "1"]


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [("echo 1-02:00:00", 93_295), ("echo 4:00:00", 14_107), ("echo 10:00", 583), ("false", 85)],
)
def test_an_attempt_ends_before_its_element_does(answer, seconds, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: None)
    monkeypatch.setattr("swath.runner.checkpoints.requeuing.time", clock)
    header = SimpleNamespace(grace_seconds=5, time_seconds=None, end_seconds=100)
    checkpoint = spec.Checkpoint("", time_left=answer, requeue="true")
    assert Requeuing(checkpoint, header).seconds_for_attempt() == seconds


def test_a_spec_has_it_where_earlier_releases_do_not_look():
    plain = spec.Spec(b"label", b"body", b"check")
    task = plain._replace(checkpoint=spec.Checkpoint("home", 1, replaces=["mark"]))
    assert spec.decode(spec.encode(task)).checkpoint == task.checkpoint
    assert fields.split(spec.encode(task)) == fields.split(spec.encode(plain))
