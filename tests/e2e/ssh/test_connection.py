"""A store and commands behind a real sshd, with the connection cut at the worst moments."""

import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from swath.formats import trees
from swath.formats.spec import Item
from swath.model.errors import SchedulerUnclear, StoreError
from swath.model.hosts import Address, parse_address
from swath.store.files import parcels
from swath.store.files.folder import FolderFiles
from swath.store.files.ssh import SshFiles
from swath.store.layout import Store
from swath.store.volumes import folder
from swath.store.volumes.ssh import TRAVELLING_MODULES, SshVolume
from swath.transport.shell import Command, NoSuchProgram
from swath.transport.ssh import session
from swath.transport.ssh.login import Login, LoginShell
from tests.support.archive import assert_archive_is_mended
from tests.support.needs import missing
from tests.support.waiting import until


@pytest.fixture
def log_in(server, home, monkeypatch):
    monkeypatch.setenv("PATH", server.variables["PATH"])
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    return lambda python="python3": Login(
        Address(server.host, ""), [python], TRAVELLING_MODULES, lambda _: None
    )


@pytest.fixture
def volume(log_in):
    volume = SshVolume(log_in(), "my store")
    volume.make_folder("")
    return volume


@pytest.fixture
def calls(monkeypatch):
    """The names of the functions, and the folder's methods, that were called on the host."""
    names, call = [], session.Session.call

    def counted(self, function, *arguments):
        names.append(arguments[1] if function is folder.call else function.__name__)
        return call(self, function, *arguments)

    monkeypatch.setattr(session.Session, "call", counted)
    return names


def lose_every_first_answer(monkeypatch):
    call, seen = session.Session.call, []

    def lossy(self, *request):
        answer = call(self, *request)
        if request in seen:
            return answer
        seen.append(request)
        raise session.Dropped

    monkeypatch.setattr(session.Session, "call", lossy)


def test_a_repeated_write_counts_once(volume, server, monkeypatch):
    lose_every_first_answer(monkeypatch)
    assert volume.create("journal", [b"claim;"])
    assert not volume.create("journal", [b"rival;"])
    assert volume.append("journal", [b"one;"], sync=True) == 6
    assert volume.append("journal", [b"two;"], sync=False) == 10
    assert (server.home / "my store/journal").read_bytes() == b"claim;one;two;"


def test_writers_and_readers_outlast_dropped_connections(volume, server):
    def write(name):
        for number in range(60):
            volume.append(name, [b"%d " % number], sync=False)
            progress.release()
        return volume.read(name)

    progress = threading.Semaphore(0)
    with ThreadPoolExecutor(3) as pool:
        written = pool.map(write, "abc")
        for count in range(120):
            assert progress.acquire(timeout=120)
            if count % 50 == 0:
                server.drop_connections()
        assert list(written) == [b"".join(b"%d " % number for number in range(60))] * 3
    assert server.logins() > 1


def test_a_submission_in_flight_runs_once_and_keeps_its_answer(volume, server):
    shell = LoginShell(volume.login, volume.locate(""), 120)
    script = "cat >> submitted; until [ -e go ]; do sleep 0.05; done; echo job 7"
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(shell.run, Command(["bash", "-c", script], "script\n"))
        until((server.home / "submitted").exists)
        server.drop_connections()
        until(lambda: server.logins() == 2)
        server.run("touch", "go")
        assert reply.result().stdout == "job 7\n"
    assert (server.home / "submitted").read_text() == "script\n"


def test_with_no_place_for_a_receipt_a_submission_is_not_repeated(log_in, server, monkeypatch):
    shell = LoginShell(log_in(), "/nonexistent", 120)
    call = session.Session.call

    def lossy(self, function, *arguments):
        answer = call(self, function, *arguments)
        if answer:
            raise session.Dropped
        return answer

    monkeypatch.setattr(session.Session, "call", lossy)
    with pytest.raises(SchedulerUnclear):
        shell.run(Command(["tee", "-a", "submitted"], "script\n"))
    assert (server.home / "submitted").read_text() == "script\n"


def test_only_a_repeatable_command_is_sent_again(log_in, server, monkeypatch):
    shell = LoginShell(log_in(), "", 120)
    lose_every_first_answer(monkeypatch)
    with pytest.raises(SchedulerUnclear, match="dropped during sh"):
        shell.run(Command(["sh", "-c", "echo once >> ran"]))
    reply = shell.run(Command(["sh", "-c", "echo again >> ran; cat ran"], repeatable=True))
    assert reply.stdout.split() == ["once", "again", "again"]


def test_a_drop_just_after_the_first_login_is_outlasted(log_in, server, monkeypatch):
    lose_every_first_answer(monkeypatch)
    assert log_in().folder == str(server.home)


def test_a_command_ends_as_it_would_here(volume):
    shell = LoginShell(volume.login, volume.locate(""), 120)
    word = "it's $HOME `x` \udcff"
    script = 'printf %s "$A" | wc -c; echo "$LOGNAME" >&2; exit 3'
    reply = shell.run(Command(["bash", "-c", script], "input", {"A": word}, ("LOG",)))
    assert (reply.exit_code, reply.stdout, reply.stderr) == (3, "16\n", "\n")
    assert volume.list("") == []
    with pytest.raises(NoSuchProgram, match="On cluster"):
        shell.run(Command(["no-such-program"], "input"))
    with pytest.raises(SchedulerUnclear, match="no answer"):
        LoginShell(volume.login, "", 0.1).run(Command(["sleep", "60"]))


def test_many_logs_are_one_round_trip_and_never_come_twice(volume, calls):
    logs = {f"{n}.log": os.urandom(5000) for n in range(40)}
    for name, data in logs.items():
        volume.create(name, [data])
    calls.clear()
    volume.expect((name, 0, 100_000) for name in logs)
    assert {name: volume.read(name, 0, 100_000) for name in logs} == logs
    assert all(volume.reread(name, 4000, 2000) == data[4000:] for name, data in logs.items())
    assert calls == ["read_many"]
    volume.append("0.log", [b"news"], sync=False)
    assert volume.reread("0.log", 5000, 4) == b"news"


def test_large_files_and_folders_go_there_and_back(volume, home, monkeypatch):
    data = os.urandom(9_000_000)
    assert volume.create("big", [data[:5_000_000], data[5_000_000:]])
    assert volume.read("big") == data
    tree = home / "tree"
    (tree / "empty").mkdir(parents=True)
    for name, content in {"big": data, "none": b"", "odd \udcff\n": b"x"}.items():
        (tree / name).write_bytes(content)
    (tree / "none").chmod(0o755)
    (tree / "loop").symlink_to(home)
    (tree / "dangling").symlink_to("nowhere")
    members = parcels.members_of(str(tree))
    assert [name for name, *_ in members] == ["", "big", "empty", "none", "odd \udcff\n"]
    lose_every_first_answer(monkeypatch)
    far, back = volume.locate("tree"), str(home / "back")
    parcels.copy(members, parcels.here, str(tree), volume.login.call, far)
    parcels.copy(members, volume.login.call, far, parcels.here, back)
    assert parcels.members_of(back) == members
    assert (home / "back/big").read_bytes() == data


def test_a_small_input_with_a_dangling_link_goes_as_a_large_one_does(volume, home):
    (home / "tree").mkdir()
    (home / "tree/data").write_text("kept")
    (home / "tree/dangling").symlink_to("nowhere")
    files = SshFiles(volume, FolderFiles(folder.Folder(str(home / "cache"))), print)
    packed, sent = (files.for_task(Item("tree", str(home / "tree"))) for _ in range(2))
    assert [name for name, *_ in trees.packed_members(packed.packed)] == ["", "data"]
    assert volume.list(sent.path) == ["data"]


def test_a_stores_error_names_the_host(log_in, home):
    with pytest.raises(StoreError, match=r"on cluster: cannot create .*store: Permission"):
        SshVolume(log_in(), str(home / "store")).make_folder("")


def test_a_copy_stays_inside_its_target(home):
    with pytest.raises(OSError, match="outside"):
        parcels.copy([["../out", None, 0, 0]], parcels.here, "", parcels.here, str(home / "in"))
    assert not (home / "out").exists()


def test_a_refused_login_is_not_tried_again(volume, server):
    server.known_hosts.write_text("")
    server.drop_connections()
    for _ in range(2):
        with pytest.raises(StoreError, match=r"(?s)lost the connection.*Host key verif.*--resume"):
            volume.list("")
    assert server.logins() == 1


def test_all_that_travels_runs_on_the_oldest_python(log_in):
    python = os.environ.get("SWATH_TEST_PYTHON39") or missing("Python 3.9 in SWATH_TEST_PYTHON39")
    volume = SshVolume(log_in(python), "store")
    volume.make_folder("a")
    volume.append("a/b", [b"data"], sync=True)
    volume.expect([("a/b", 0, 10)])
    assert volume.read("a/b", 0, 10) == b"data"
    far = volume.login.call
    parcels.copy(far(parcels.members_of, "store/a"), far, "store/a", far, "store/c")
    assert LoginShell(volume.login, "store", 60).run(Command(["cat", "store/c/b"], "-")).stdout


@pytest.mark.parametrize(
    ("text", "destination", "folder"),
    [
        ("login.example.org", "login.example.org", ""),
        ("me@uni.edu@login:my work", "me@uni.edu@login", "my work"),
        ("login:/scratch/me", "login", "/scratch/me"),
        ("me@[::1]:~/x", "me@::1", "~/x"),
        ("ssh://me@login:2222//scratch", "ssh://me@login:2222", "/scratch"),
    ],
)
def test_addresses(text, destination, folder):
    assert parse_address(text) == (destination, folder)


@pytest.mark.parametrize("text", ["-v", "ssh login", "login -p 22", "https://login", ":x", "a;b"])
def test_what_is_no_address(text):
    with pytest.raises(ValueError, match="not a host"):
        parse_address(text)


def test_a_damaged_archive_is_replaced(volume):
    assert_archive_is_mended(lambda: Store(volume, volume.login.name, remote=True))
