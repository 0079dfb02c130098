"""Real Apptainer and Podman, with an image of busybox and bash that has no Python."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from tests.support.needs import missing, program
from tests.support.waiting import until

# What each needs on a machine that is itself a container, with no network.
_OPTIONS = {
    "apptainer": "--userns",
    "podman": "--runtime=runc --network=none --ulimit=nofile=1024:1024 --ulimit=nproc=1024:1024",
}


class Engine(NamedTuple):
    name: str
    flags: tuple[str, ...]  # all but the image


@pytest.fixture(scope="session")
def image():
    busybox, bash = program("busybox"), program("bash-static")
    with tempfile.TemporaryDirectory(prefix="swath-test-image-") as folder:
        root = Path(folder)
        for name in ("bin", "etc", "proc", "sys", "dev", "tmp", "var/tmp"):
            (root / name).mkdir(parents=True)
        shutil.copy(bash, root / "bin/bash")
        shutil.copy(busybox, root / "bin/busybox")
        for applet in subprocess.check_output([busybox, "--list"], text=True).split():
            if applet != "busybox":
                (root / "bin" / applet).symlink_to("busybox")
        (root / "etc/passwd").write_text("root:x:0:0::/:/bin/bash\n")
        (root / "etc/group").write_text("root:x:0:\n")
        (root / "etc/image").write_text("in the image\n")
        root.chmod(0o755)
        yield root


@pytest.fixture(params=_OPTIONS)
def engine(request, user, home):
    name = request.param
    path = os.pathsep.join([os.environ["PATH"], os.environ.get("SWATH_TEST_APPTAINER_BIN", "")])
    if not shutil.which(name, path=path):
        missing(f"the program {name}")
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{home}/images"\nrunroot = "{home}/run"\n'
    (home / "storage.conf").write_text(storage)
    user.environment |= {
        "PATH": path,
        "APPTAINER_CACHEDIR": str(home / "cache"),
        "CONTAINERS_STORAGE_CONF": str(home / "storage.conf"),
    }
    yield Engine(name, ("--container-engine", name, f"--container-options={_OPTIONS[name]}"))
    # Podman outlives its container. If its storage is gone by then it hangs, and holds a lock
    # that every other Podman of this account needs.
    until(lambda: not podman_works_in(home))


def podman_works_in(home):
    lines = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    return any("bin/podman " in line and f"{home}/" in line for line in lines)
