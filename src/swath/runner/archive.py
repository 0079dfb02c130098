"""Builds the archive in which the runner travels. This module itself stays behind."""

import os
import sys
from hashlib import blake2b
from zlib import crc32

from ..formats.causes import COULD_NOT_START

# Not "swath": a worker imports the user's code, which needs the real package.
_PACKAGE = "swath_runner"
_SOURCE = os.path.dirname(os.path.dirname(__file__))
_SEAL_BYTES = 8
_MAIN = f"""\
import os, sys

if sys.version_info < (3, 9):
    about = "".join(sys.argv[7:8]), os.uname()[1], sys.version.split()[0]
    sys.stderr.write("swath: job %s on %s: a node needs Python 3.9 or later, not %s\\n" % about)
    sys.exit({COULD_NOT_START})
if sys.argv[1:2] == ["debug"]:
    from {_PACKAGE}.runner.debug import main

    sys.exit(main(sys.argv[2]))
import gc

gc.disable()  # imports leave no garbage, and searching them slows both start and exit
if sys.argv[1:2] == ["worker"]:
    from {_PACKAGE}.runner.workers.worker import main

    sys.exit(main())
from {_PACKAGE}.runner.element import main

gc.freeze()
gc.enable()
sys.exit(main(sys.argv[1:]))
"""


class Archive:
    """Packs `runner`, `formats` and `buckets` into one zip file, named after their sources."""

    def __init__(self) -> None:
        self._sources = {"__main__.py": _MAIN.encode(), f"{_PACKAGE}/__init__.py": b""}
        for package in ("buckets", "formats", "runner"):
            for folder, _, names in sorted(os.walk(f"{_SOURCE}/{package}")):
                for name in sorted(names):
                    if name.endswith(".py") and name != "archive.py":
                        inside = f"{folder.replace(_SOURCE, _PACKAGE, 1)}/{name}"
                        with open(f"{folder}/{name}", "rb") as file:
                            self._sources[inside] = file.read()
        digest = blake2b(b"".join(self._sources.values()), digest_size=6).hexdigest()
        self.name = f"runner-{digest}-{sys.implementation.cache_tag}.pyz"

    def build(self) -> bytes:
        """Include bytecode, which saves most of an element's start. Another Python ignores it."""
        import io
        import marshal
        import zipfile
        from importlib.machinery import SourceFileLoader
        from importlib.util import MAGIC_NUMBER

        unchecked_header = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, source in self._sources.items():
                if name.count("/") > 1:  # one of our own files, whose bytecode is cached
                    path = name.replace(_PACKAGE, _SOURCE, 1)
                    code = SourceFileLoader(name, path).get_code(name)
                else:
                    code = compile(source, name, "exec", dont_inherit=True)
                archive.writestr(name, source)
                archive.writestr(name + "c", unchecked_header + marshal.dumps(code))
            archive.comment = bytes(_SEAL_BYTES)
        unsealed = buffer.getvalue()[:-_SEAL_BYTES]
        return unsealed + self._seal(unsealed)

    def is_whole(self, data: bytes) -> bool:
        return data[-_SEAL_BYTES:] == self._seal(data[:-_SEAL_BYTES])

    def _seal(self, unsealed: bytes) -> bytes:
        """Return the checksum that ends the archive, as its comment."""
        return b"%08x" % crc32(unsealed, crc32(self.name.encode()))
