"""A host that remembers a name as missing until the folder above is listed, as NFS does."""

import os

import pytest

from swath.formats import receipts
from swath.formats.checksums import checksums_of, content_of, listing_of, reader_of
from swath.formats.spec import Item
from swath.runner.storage.folders import Scratch
from swath.runner.storage.node_store import NodeStore
from swath.store.files.folder import FolderFiles
from swath.store.volumes.folder import Folder

STORED = "files/ab/cd/made"


@pytest.fixture
def hide(monkeypatch):
    hidden = set()

    def through_the_cache(name):
        call = getattr(os, name)

        def cached(path, *arguments, **options):
            if any(f"{path}/".startswith(f"{each}/") for each in hidden):
                if name == "mkdir" and path in hidden:
                    raise FileExistsError(17, "File exists", path)
                raise FileNotFoundError(2, "No such file or directory", path)
            if name == "listdir":
                hidden.difference_update([each for each in hidden if os.path.dirname(each) == path])
            return call(path, *arguments, **options)

        monkeypatch.setattr(os, name, cached)

    for name in ("stat", "lstat", "open", "mkdir", "listdir"):
        through_the_cache(name)
    yield lambda path: hidden.add(str(path))
    hidden.clear()


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store" / STORED).parent.mkdir(parents=True)
    (tmp_path / "store" / STORED).write_text("made elsewhere")
    return tmp_path / "store"


@pytest.fixture
def item(store):
    listing = listing_of(path := str(store / STORED))
    checksums = checksums_of(listing, content_of(listing, reader_of(path)))
    return Item("made", STORED, checksums=checksums)


@pytest.mark.parametrize("name", ["", "files", "files/ab"])
@pytest.mark.parametrize(
    "use",
    [
        lambda volume, item: FolderFiles(volume).confirmed(item),
        lambda volume, item: FolderFiles(volume).listing(item.path),
        lambda volume, item: os.path.exists(FolderFiles(volume).local_path(item)),
        lambda volume, item: volume.reread(item.path, 0, 4),
        lambda volume, _: volume.create("files/ab/new", []),
        lambda volume, _: volume.make_folder("files/ab/new") is None,
        lambda volume, _: volume.list("") and volume.list("files") and volume.list("files/ab"),
    ],
)
def test_the_driver_finds_what_another_host_has_made(store, item, hide, name, use):
    hide(store / name)
    assert use(Folder(str(store)), item)


def test_a_node_finds_an_input_and_keeps_an_output(store, item, hide, tmp_path):
    node = NodeStore(str(store))
    scratch = Scratch(str(tmp_path), node, 1)
    hide(store / "files/ab")
    folder = scratch.prepare(0, [item])
    assert os.path.exists(os.readlink(f"{folder}/made"))
    scratch.close()
    (tmp_path / "output").touch()
    hide(store / "files/ab")
    assert node.keep(str(tmp_path / "output"), "files/ab/ef/output", move=True)


def test_a_follower_finds_its_predecessors_receipts(store, hide):
    (store / "runs/a@1/logs").mkdir(parents=True)
    (store / "runs/a@1/logs/node.done").write_bytes(receipts.encode(7))
    hide(store / "runs/a@1")
    assert NodeStore(str(store)).receipts("runs/a@1/logs") == {7}
