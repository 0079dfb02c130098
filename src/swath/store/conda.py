"""This module makes a conda environment once, although several runs on several hosts may want it.

An environment holds its own path, so it cannot be made aside and renamed. Instead each maker has a
number, which it gets by creating `claim-N`, and builds in `N/`. The link `env` leads to the first
that is whole, and tasks use only that. Others wait while the latest claim grows. No lock is used,
and a maker that is wrongly taken for dead costs only a second solve.
"""

import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from swath.model.conda import Conda
from swath.model.errors import StoreError, SwathError
from swath.model.tasks import make_key
from swath.store.leases import BEAT_SECONDS, identity_of, this_host
from swath.store.volumes.volume import Volume
from swath.transport import child
from swath.transport.clock import Clock

_CLAIM = re.compile(r"claim-(\d+)")
_SOLVERS = ("micromamba", "mamba", "conda")
# As variables, since older versions lack the flags.
_OPTIONS = {"CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true", "CONDA_REGISTER_ENVS": "false"}
_LONGEST_SECONDS = 24 * 3600
_PAUSE_SECONDS = 0.5
_SILENT_SECONDS = 6 * BEAT_SECONDS  # then a maker on another host is taken for dead
_LINES_SHOWN = 40


class StoredEnvironment:
    """This is the place in the store for the environment of one recipe."""

    def __init__(self, volume: Volume, conda: Conda) -> None:
        self._volume = volume
        self._conda = conda
        # With the store's path, so that a store that has moved makes its environments anew.
        store = os.fsencode(os.path.realpath(volume.locate("")))
        self._home = f"conda/{make_key(store, conda.identity, conda.recipe).hex()[:12]}"
        self.folder = volume.locate(f"{self._home}/env")

    def make(self, say: Callable[[str], None]) -> None:
        """Return once the environment is whole, whoever has made it."""
        volume, clock, has_said = self._volume, Clock(), False
        seen, silent_seconds = (0, 0), 0.0
        while not self._is_whole():
            claims = map(_CLAIM.fullmatch, volume.list(self._home))
            latest = max((int(claim[1]) for claim in claims if claim), default=0)
            before, seen = seen, (latest, volume.size(self._claim(latest)))
            silent_seconds = silent_seconds + _PAUSE_SECONDS if seen == before else 0
            if not latest or silent_seconds > _SILENT_SECONDS or self._has_died_here(latest):
                self._try_as(latest + 1, say)
                continue
            if not has_said:
                say(f"waiting for another run to make the conda environment {self._conda.text}.")
            has_said = True
            clock.sleep(_PAUSE_SECONDS)

    def _is_whole(self) -> bool:
        is_linked = "env" in self._volume.list(self._home)  # which also renews what this host knows
        if is_linked and not os.path.isdir(f"{self.folder}/conda-meta"):
            raise SwathError(
                f"the conda environment {self._conda.text} has lost its files. To have it made "
                f"again, remove {self._volume.locate(self._home)}."
            )
        return is_linked

    def _claim(self, number: int) -> str:
        return f"{self._home}/claim-{number}"

    def _has_died_here(self, number: int) -> bool:
        with suppress(StoreError, ValueError):  # it may be gone, or not yet written
            host, pid, identity = self._volume.read(self._claim(number)).decode().split()[:3]
            return host == this_host() and identity_of(int(pid)) != identity
        return False

    def _try_as(self, number: int, say: Callable[[str], None]) -> None:
        volume, solver = self._volume, _find_solver(self._conda)
        maker = f"{this_host()} {os.getpid()} {identity_of(os.getpid())}\n"
        volume.make_folder(self._home)
        if not volume.create(self._claim(number), [maker.encode()]):
            return
        has_won = False
        try:
            if not self._is_whole():  # a rival may have finished, and removed this very claim
                say(f"making the conda environment {self._conda.text}, with {solver}.")
                with self._beating(number):
                    self._solve(solver, f"{self._home}/{number}")
                with suppress(FileExistsError):
                    os.symlink(str(number), self.folder)
                    has_won = True
        except SwathError:
            if not self._is_whole():  # or it is the winner's tidying that has broken this try
                raise
        finally:
            for each in range(1, number) if has_won else [number]:
                self._remove_unless_linked(each)
            volume.remove(self._claim(number))

    def _remove_unless_linked(self, number: int) -> None:
        path = self._volume.locate(f"{self._home}/{number}")
        if os.path.realpath(path) != os.path.realpath(self.folder):
            shutil.rmtree(path, ignore_errors=True)
            self._volume.remove(f"{self._home}/{number}.yml")
        self._volume.remove(self._claim(number))

    def _solve(self, solver: str, place: str) -> None:
        volume = self._volume
        volume.replace(f"{place}.yml", self._conda.recipe)
        paths = ["--prefix", volume.locate(place), "--file", volume.locate(f"{place}.yml")]
        words = [solver, "env", "create", *paths]
        code, out, errors = child.run(words, "", _OPTIONS, (), _LONGEST_SECONDS)
        if code != 0 or not os.path.isdir(volume.locate(f"{place}/conda-meta")):
            lines = [line for line in (errors.strip() or out).splitlines() if line.strip()]
            raise SwathError(
                f"cannot make the conda environment {self._conda.text}. "
                f"{os.path.basename(solver)} says:\n  " + "\n  ".join(lines[-_LINES_SHOWN:])
            )

    @contextmanager
    def _beating(self, number: int) -> Iterator[None]:
        over = threading.Event()

        def beat() -> None:
            while not over.wait(BEAT_SECONDS):
                with suppress(StoreError):
                    self._volume.append(self._claim(number), [b"\n"], sync=True)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def environments_in(volume: Volume) -> list[str]:
    """Return the folders of the store's environments, but for those that are being made."""
    homes = (f"conda/{name}" for name in volume.list("conda") if re.fullmatch("[0-9a-f]{12}", name))
    return [home for home in homes if "env" in volume.list(home) or _is_deserted(volume, home)]


def _is_deserted(volume: Volume, home: str) -> bool:
    ages = (volume.age(f"{home}/{name}") for name in volume.list(home) if _CLAIM.fullmatch(name))
    return all((age or 0) > _SILENT_SECONDS for age in ages)


def _find_solver(conda: Conda) -> str:
    # A shell that has conda as a function need not have it on PATH.
    for name in (*_SOLVERS, os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE")):
        if name and shutil.which(name):
            return name
    raise SwathError(
        f"conda = {conda.text} needs micromamba, mamba or conda, and none is on PATH. "
        "Install or load one, or give the folder of an existing environment."
    )
