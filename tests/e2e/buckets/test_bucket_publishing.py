"""Publishing to a URL, and globs on one."""

import glob

import pytest

from swath import SwathError
from swath.flow.mistakes import Mistake
from swath.flow.results import buckets as remote
from swath.flow.results.publishing import Publisher, folder_for, path_from
from swath.formats import trees
from swath.formats.ownership import Guard
from swath.formats.spec import Item
from swath.model.tasks import Record
from swath.store.files.folder import FolderFiles
from swath.store.volumes.folder import Folder

pytestmark = pytest.mark.parametrize("bucket", ["gcs"], indirect=True)


def test_a_value_cannot_choose_the_bucket(bucket):
    assert folder_for(f"{bucket.url}/{{id}}", {"id": "a"}, ()) == f"{bucket.url}/a"
    for template, value in [("{id}", f"{bucket.url}/a"), ("gs://{id}/a", "other")]:
        with pytest.raises(Mistake, match="could lead outside"):
            folder_for(template, {"id": value}, ())
    with pytest.raises(Mistake, match="could lead outside"):
        path_from(lambda item, name: f"{item}/{name}", bucket.url, "a")


def test_a_folder_replaces_what_it_brought_before_and_nothing_else(bucket, tmp_path):
    def publish():
        files = FolderFiles(Folder(str(tmp_path / "store")))
        publisher = Publisher(str(tmp_path), files, Guard(), (), lambda: None)
        publisher.inputs_are_known()
        item = Item("tree", packed=trees.pack(str(tree), 1000))
        publisher.publish([(item, f"{bucket.url}/tree")], "make", Record("", 0, 0))
        publisher.close(pytest.fail, finish=True)
        return bucket.objects()

    (tree := tmp_path / "tree").mkdir()
    bucket.put("tree-2/kept", b"")
    bucket.put("tree/notes", b"mine")
    (tree / "same size").write_text("one")
    (tree / "stale").touch()
    assert "tree/stale" in publish()
    (tree / "same size").write_text("two")
    (tree / "stale").unlink()
    assert publish() == {"tree-2/kept": b"", "tree/notes": b"mine", "tree/same size": b"two"}


def test_an_object_that_is_an_input_is_not_replaced_by_a_folders_file(bucket, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (tree / "reads").write_text("made")
    bucket.put("tree/reads", b"raw")
    (guard := Guard()).protect(f"{bucket.url}/tree/reads")
    files = FolderFiles(Folder(str(tmp_path / "store")))
    publisher = Publisher(str(tmp_path), files, guard, (), lambda: None)
    publisher.publish(
        [(Item("tree", packed=trees.pack(str(tree), 99)), f"{bucket.url}/tree")],
        "x",
        Record("", 0, 0),
    )
    with pytest.raises(SwathError, match="tree/reads: it would replace an input"):
        publisher.close(pytest.fail, finish=True)
    assert bucket.objects() == {"tree/reads": b"raw"}


def test_globs_match_as_on_disk(bucket, tmp_path):
    for name in ("a.txt", ".hidden.txt", "d/b.txt", "d/e/c.txt", "d/e/c.csv", "x[1]/f.txt"):
        bucket.put(name, b"")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for pattern in ("*", "*.txt", ".*", "**/*.txt", "d/*/c.*", "?/[ab].txt", "d/e", "*/f.txt"):
        on_disk = sorted(glob.glob(pattern, root_dir=tmp_path, recursive=True))
        url = f"{bucket.url}/{pattern}"
        assert remote.matching(url, [url]) == [f"{bucket.url}/{name}" for name in on_disk]
