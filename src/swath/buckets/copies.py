"""Copies objects to the user's cache on the driver's host, for code that wants a path."""

from __future__ import annotations

import os
import tempfile
from hashlib import blake2b

from ..formats.checksums import listing_of
from ..formats.ownership import Guard
from . import transfer


def local_copy(url: str, name: str, start: int = 0, length: int | None = None) -> str:
    from platformdirs import user_cache_dir

    found = transfer.members(url)
    identity = ascii((url, name, start, length)).encode() + transfer.state_of(found)
    copies = os.path.join(user_cache_dir("swath"), "copies")
    home = os.path.join(copies, blake2b(identity, digest_size=16).hexdigest())
    copy = f"{home}/{name}"
    if os.path.exists(copy):
        own = listing_of(copy)
        if length is None:
            wanted = transfer.listing_of(found).items()
            is_intact = all(own.get(n, ())[:2] == each[:2] for n, each in wanted)
        else:
            is_intact = own[""].size == length
        if not is_intact:
            Guard(copies).remove(home)
    if not os.path.exists(copy):
        os.makedirs(copies, 0o700, exist_ok=True)
        os.makedirs(home, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=copies) as draft:
            if length is None:
                transfer.download(url, f"{draft}/{name}")
            else:
                transfer.download_range(url, start, length, f"{draft}/{name}")
            if not os.path.exists(copy):  # or another run was faster
                os.rename(f"{draft}/{name}", copy)
    return copy
