"""Publishing to a URL, and globs on one."""

import glob

import pytest

from swath.flow import remote
from swath.flow.mistakes import Mistake
from swath.flow.publishing import folder_for, path_from
from swath.formats import trees
from swath.formats.spec import Item

pytestmark = pytest.mark.parametrize("bucket", ["gcs"], indirect=True)


def test_a_value_cannot_choose_the_bucket(bucket):
    assert folder_for(f"{bucket.url}/{{id}}", {"id": "a"}, ()) == f"{bucket.url}/a"
    for template, value in [("{id}", f"{bucket.url}/a"), ("gs://{id}/a", "other")]:
        with pytest.raises(Mistake, match="could lead outside"):
            folder_for(template, {"id": value}, ())
    with pytest.raises(Mistake, match="could lead outside"):
        path_from(lambda item, name: f"{item}/{name}", bucket.url, "a")


def test_a_folder_replaces_the_one_before_it_and_nothing_beside_it(bucket, tmp_path):
    def publish():
        remote.publish(Item("tree", packed=trees.pack(str(tmp_path), 1000)), f"{bucket.url}/tree")
        return bucket.objects()

    bucket.put("tree-2/kept", b"")
    (tmp_path / "same size").write_text("one")
    (tmp_path / "stale").touch()
    assert "tree/stale" in publish()
    (tmp_path / "same size").write_text("two")
    (tmp_path / "stale").unlink()
    assert publish() == {"tree-2/kept": b"", "tree/same size": b"two"}


def test_globs_match_as_on_disk(bucket, tmp_path):
    for name in ("a.txt", ".hidden.txt", "d/b.txt", "d/e/c.txt", "d/e/c.csv", "x[1]/f.txt"):
        bucket.put(name, b"")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for pattern in ("*", "*.txt", ".*", "**/*.txt", "d/*/c.*", "?/[ab].txt", "d/e", "*/f.txt"):
        on_disk = sorted(glob.glob(pattern, root_dir=tmp_path, recursive=True))
        url = f"{bucket.url}/{pattern}"
        assert remote.matching(url, [url]) == [f"{bucket.url}/{name}" for name in on_disk]
