"""The check that every kind of store mends the runner's archive."""

from swath.runner.archive import Archive


def assert_archive_is_mended(open_store):
    """`open_store` gives the same store anew, as each run opens it."""
    archive = Archive()
    whole = archive.build()
    for damaged in (b"", whole[:1000], whole.replace(b"import", b"impxrt", 1)):
        open_store().volume.replace(archive.name, damaged)
        assert open_store().install(archive)
        assert archive.is_whole(open_store().volume.read(archive.name))
        assert not open_store().install(archive)
