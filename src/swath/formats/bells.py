"""A bell wakes an idle element when another process of its host has seen a notice for it.
The driver of a local run has one too.

It is a socket with a name in Linux's abstract namespace, so it leaves no file and no other host can
reach it. A ring carries nothing: the element then reads the store. Elsewhere, ringing does nothing.
"""

import os
import socket
from contextlib import suppress


def name(salt: int, array: int = 0, element: int = 0) -> bytes:
    """Return the name of an element's bell, or of the place of the one that watches for all."""
    return b"\0swath-%d-%08x-%d-%d" % (os.getuid(), salt, array, element)


def drivers(salt: int) -> bytes:
    """Return the name of the bell by which an element on `local` says that it has fallen idle."""
    return name(salt, 0, 1)


def ring(bell: bytes) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ringer:
        ringer.sendto(b"!", socket.MSG_DONTWAIT, bell)
