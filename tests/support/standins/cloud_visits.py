"""A visit to a cloud's stand-in, by a user whose own settings name a bucket."""

import os
import shutil
import sys
import sysconfig
import tempfile
import venv
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from tests.support.sites import Visit
from tests.support.standins.cloud import need_namespaces, without_real_clouds
from tests.support.user import User

FOR_SHELL_TASKS = ("obstore", "typing_extensions")


def python_with(packages, folder):
    """The programs of an image or a VM: a Python with copies of these packages and no others."""
    venv.create(folder, symlinks=True)
    target = folder / Path(sysconfig.get_path("purelib")).relative_to(sys.prefix)
    for name in packages:
        source = Path(find_spec(name).origin)
        if source.name == "__init__.py":
            shutil.copytree(source.parent, target / name)
        else:
            shutil.copy(source, target)
    return folder / "bin"


@contextmanager
def stand_in(name, make_cloud, home, bucket, settings=""):
    """The visit has the stand-in as its `cloud`, and also `bucket` and the nodes' `programs`."""
    need_namespaces()
    with (
        tempfile.TemporaryDirectory(prefix="swath-test-cloud-") as place,
        closing(make_cloud(Path(place), [home], bucket.variables)) as cloud,
        closing(User(home)) as user,
    ):
        user.environment = without_real_clouds(user.environment)
        user.environment |= bucket.variables | cloud.variables()
        (user.config / "swath").mkdir()
        (user.config / "swath/swath.toml").write_text(f'store = "{bucket.url}/store"\n{settings}')
        visit = Visit(name, user, cloud.queued, away=cloud.folder / "board")
        os.mkdir(visit.away)
        visit.cloud, visit.bucket = cloud, bucket
        visit.programs = python_with(FOR_SHELL_TASKS, cloud.folder / "python")
        yield visit
