"""The account `tester`, for what root may not do. The testbeds create it.

It may be unable to read the checkout, or the interpreter that runs the tests. So it gets a virtual
environment on the system's Python, with copies of swath and of what swath depends on.
"""

import atexit
import os
import pwd
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

import swath
from tests.support.needs import missing
from tests.support.user import User

LOGIN = "tester"
_SYSTEM_PYTHON = "/usr/bin/python3"


def as_tester(home, variables=()):
    """A `User` who acts as `tester`, and owns the empty folder `home`."""
    try:
        pwd.getpwnam(LOGIN)
    except KeyError:
        missing(f"the account {LOGIN}: testbed/htcondor up")
    own = {"HOME": str(home), "USER": LOGIN, "LOGNAME": LOGIN, "PATH": "/usr/bin:/bin"}
    return User(home, variables=own | dict(variables), python=python(), login=LOGIN)


def as_tester_with_image(image, home, user):
    """Return `tester` with this user's PATH, and a copy of a container's folder that it owns."""
    if os.getuid():
        missing("root, to act as another account")
    image = shutil.copytree(image, home / "tester/image", symlinks=True)
    home.chmod(0o755)
    return as_tester(home / "tester", {"PATH": user.environment["PATH"]}), image


@cache
def python():
    """An interpreter that everybody can use, with swath installed. It lasts until the tests end."""
    tag = "import sys; print(sys.implementation.cache_tag, end='')"
    if subprocess.getoutput(f'{_SYSTEM_PYTHON} -c "{tag}"') != sys.implementation.cache_tag:
        missing(f"the tests' version of Python as {_SYSTEM_PYTHON}, for compiled dependencies")
    # Not in /tmp, which the HTCondor testbed hides from jobs that use file transfer.
    root = Path(tempfile.mkdtemp(prefix="swath-test-python-", dir="/var/tmp"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    subprocess.run([_SYSTEM_PYTHON, "-m", "venv", "--without-pip", root], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
    shutil.copytree(swath.__path__[0], packages / "swath")
    for name in ("swath", "obstore"):
        _copy_with_dependencies(name, packages)
    subprocess.run([_SYSTEM_PYTHON, "-m", "compileall", "-q", packages / "swath"], check=True)
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)
    return str(root / "bin" / "python")


def _copy_with_dependencies(name, packages):
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:  # it is for another platform
        return
    for file in distribution.files:
        # Programs lie outside, and a .pth file would point back at the checkout.
        if file.parts[0] != ".." and file.suffix != ".pth" and file.locate().exists():
            (packages / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file.locate(), packages / file)
    for requirement in distribution.requires or ():
        if "extra ==" not in requirement:
            _copy_with_dependencies(re.match(r"[\w.-]+", requirement)[0], packages)
