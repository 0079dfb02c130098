"""Finds the node's container engine, and has the image at hand before any task needs it."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

from ...formats.manifest import CONTAINER_ENGINES
from ...formats.spec import ContainerChoice
from ..endings import CannotStart

_LIKE_APPTAINER = ("apptainer", "singularity")
_SILENT_CLAIM_SECONDS = 45.0  # watched for this long without a touch, its holder is dead
_COMPLAINT_LINES = 3


class Image(NamedTuple):
    """An image is at hand on this node, with the engine that runs it."""

    engine: str
    program: str
    name: str  # a path, or a reference that the engine already has

    @property
    def like_apptainer(self) -> bool:
        return self.engine in _LIKE_APPTAINER


def provide(choice: ContainerChoice, cache: str) -> Image:
    """Find or pull the image. A path starts at the current folder, and `cache` is the fallback."""
    _forget_the_login()
    path = os.path.abspath(os.path.expanduser(choice.image))
    if not _is_path(choice.image):
        return _pull(choice, *_find_engine(choice, CONTAINER_ENGINES), choice.cache or cache)
    if not os.path.exists(path):
        raise CannotStart(f"this node has no container image at {path}")
    able = (*_LIKE_APPTAINER, "podman") if os.path.isdir(path) else _LIKE_APPTAINER
    return Image(*_find_engine(choice, able), path)


def complaint(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").strip().splitlines()[-_COMPLAINT_LINES:])


def _forget_the_login() -> None:
    """Drop the name of a folder that only the login node has, for which Podman would not start."""
    if (folder := os.environ.get("XDG_RUNTIME_DIR")) and not os.access(folder, os.W_OK | os.X_OK):
        del os.environ["XDG_RUNTIME_DIR"]
        if folder in os.environ.get("DBUS_SESSION_BUS_ADDRESS", ""):
            del os.environ["DBUS_SESSION_BUS_ADDRESS"]


def _is_path(image: str) -> bool:
    looks_like_one = image.startswith(("/", ".", "~")) or image.endswith(".sif")
    return "://" not in image and (looks_like_one or os.path.lexists(f"{image}/bin"))


def _find_engine(choice: ContainerChoice, able: tuple[str, ...]) -> tuple[str, str]:
    if choice.engine and choice.engine not in able:
        raise CannotStart(f"{choice.engine} cannot run {choice.image}. Use {' or '.join(able)}.")
    wanted = (choice.engine,) if choice.engine else able
    for engine in wanted:
        if program := shutil.which(engine):
            return engine, program
    raise CannotStart(
        f"this node has no {' or '.join(wanted)} to run {choice.image}. Load one with `setup`."
    )


def _pull(choice: ContainerChoice, engine: str, program: str, cache: str) -> Image:
    stem = f"{cache}/{blake2b(os.fsencode(choice.image), digest_size=8).hexdigest()}"
    if engine not in _LIKE_APPTAINER:  # these keep images on each host
        name = choice.image.removeprefix("docker://")
        inspect = [program, "image", "inspect", "--", name]
        _once(
            f"{stem}.{os.uname().nodename}.claim",
            lambda: not subprocess.run(inspect, capture_output=True).returncode,
            lambda claim: _run_pull([program, "pull", "--", name], claim, choice),
        )
        return Image(engine, program, name)

    def pull(claim: str) -> None:
        reference = choice.image if "://" in choice.image else f"docker://{choice.image}"
        draft = f"{stem}.{os.urandom(4).hex()}.sif"
        _run_pull([program, "pull", draft, reference], claim, choice)
        os.rename(draft, f"{stem}.sif")

    _once(f"{stem}.claim", lambda: os.path.exists(f"{stem}.sif"), pull)
    return Image(engine, program, f"{stem}.sif")


def _once(claim: str, is_done: Callable[[], bool], do: Callable[[str], None]) -> None:
    """Have one element do the work: the one that creates the claim, and keeps touching it."""
    touched, silent_seconds = 0, 0.0
    while not is_done():
        os.makedirs(os.path.dirname(claim), 0o700, exist_ok=True)
        try:
            open(claim, "xb").close()
        except FileExistsError:
            time.sleep(1)
            with suppress(FileNotFoundError):
                with open(claim, "rb") as file:  # since NFS may answer a bare stat from its cache
                    before, touched = touched, os.fstat(file.fileno()).st_mtime_ns
                # Looks are counted, so that neither another clock nor a stall plays a part.
                silent_seconds = silent_seconds + 1 if touched == before else 0
                if silent_seconds > _SILENT_CLAIM_SECONDS:
                    os.unlink(claim)
            continue
        try:
            if not is_done():
                do(claim)
            return
        finally:
            with suppress(FileNotFoundError):
                os.unlink(claim)


def _run_pull(command: list[str], claim: str, choice: ContainerChoice) -> None:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        while process.returncode is None:
            with suppress(FileNotFoundError):
                os.utime(claim)
            with suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=5)
    if process.returncode:
        raise CannotStart(f"cannot pull {choice.image}: {complaint(output)}")
