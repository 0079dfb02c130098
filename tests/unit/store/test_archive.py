"""The runner's archive, in a folder and in buckets."""

from swath.store.layout import Store
from tests.support.archive import assert_archive_is_mended


def test_a_damaged_archive_is_replaced_in_a_folder(tmp_path):
    assert_archive_is_mended(lambda: Store.at(str(tmp_path)))


def test_a_damaged_archive_is_replaced_in_a_bucket(bucket):
    assert_archive_is_mended(lambda: Store.at(f"{bucket.url}/store"))
