"""Which modules go along to nodes that see none of the user's files."""

import io
import sys
import sysconfig
import zipfile

from swath.sites.project_modules import archive


def test_the_projects_source_goes_and_nothing_else(tmp_path, monkeypatch):
    wanted = ["helpers.py", "package/__init__.py", "package/late.py", "imported/part.py"]
    unwanted = ["data.csv", "results/script.py", "my-script.py", "site-packages/installed.py"]
    for name in (*wanted, *unwanted, "shadowed/helpers.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "dangling.py").symlink_to("nowhere")
    folders = [tmp_path / name for name in ("", "shadowed", "site-packages", "missing")]
    monkeypatch.setitem(sys.modules, "imported", sys)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [*map(str, folders), sysconfig.get_path("stdlib")])
        zipped = zipfile.ZipFile(io.BytesIO(archive()))
    assert sorted(zipped.namelist()) == sorted([*wanted, "imported/", "package/"])
    assert zipped.read("helpers.py") == b"helpers.py"
