"""This module packs the user's own Python modules for nodes that do not see them."""

import io
import os
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from pathlib import Path


def archive() -> bytes:
    """Pack all source on the import path that is not installed, since a call may import late."""
    sources: dict[str, Path] = {}
    for folder in map(Path, map(os.path.abspath, sys.path)):
        installed = folder.name in ("site-packages", "dist-packages")
        if not installed and not folder.is_relative_to(sysconfig.get_path("stdlib")):
            for path in _modules_in(folder, ""):
                sources.setdefault(str(path.relative_to(folder)), path)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        # A package without __init__.py is found only by its folder's own entry.
        for package in sorted({above for name in sources for above in Path(name).parents[:-1]}):
            zipped.mkdir(str(package))
        for name, path in sources.items():
            zipped.write(path, name)
    return buffer.getvalue()


def _modules_in(folder: Path, package: str) -> Iterator[Path]:
    for path in sorted(folder.glob("*")):
        if not (path.stem.isidentifier() and os.access(path, os.R_OK)):
            continue
        name = package + path.stem
        if path.suffix == ".py" and path.is_file():
            yield path
        # Any folder could be a package. One with no __init__.py counts if it has been imported.
        elif not path.suffix and (os.path.exists(path / "__init__.py") or name in sys.modules):
            yield from _modules_in(path, f"{name}.")
