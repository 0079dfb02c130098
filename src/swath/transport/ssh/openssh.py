"""Builds the command line for the system's `ssh`. What the user has configured stands."""

import os
import subprocess
from hashlib import blake2b

from swath.model.errors import SwathError
from swath.transport.private import private_folder

_ALWAYS = ("RequestTTY=no", "RemoteCommand=none", "ClearAllForwardings=yes", "ForwardX11=no")
_KEPT_OPEN = "5m"  # so that a series of commands asks for a second factor once
_LONGEST_SOCKET_PATH = 86  # macOS allows 103 bytes, and ssh adds 17 while it sets one up


def ssh_command(destination: str) -> list[str]:
    """Return the words of the `ssh` command, all but the remote command."""
    listing = _configuration(destination)
    chosen = dict(line.partition(" ")[::2] for line in listing.splitlines())
    options = list(_ALWAYS)
    if chosen.get("stricthostkeychecking") in ("false", "no"):
        options.append("StrictHostKeyChecking=accept-new")  # or a changed key would pass
    if chosen.get("connecttimeout", "none") == "none":
        options.append("ConnectTimeout=20")
    if chosen.get("serveraliveinterval") == "0":  # or a dead network would go unnoticed
        options.append("ServerAliveInterval=15")
    if chosen.get("controlpath", "none") == "none":
        options += _sharing(listing)
    return ["ssh", *(f"-o{option}" for option in options), "--", destination]


def _configuration(destination: str) -> str:
    try:
        done = subprocess.run(
            ["ssh", "-G", "--", destination],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    except OSError as error:
        raise SwathError(f"cannot run ssh: {error.strerror}. Install OpenSSH's client.") from None
    if done.returncode:
        raise SwathError(f"ssh cannot use {destination}: {done.stderr.strip()}")
    return done.stdout


def _sharing(configuration: str) -> list[str]:
    name = blake2b(f"{os.uname().nodename} {configuration}".encode(), digest_size=6).hexdigest()
    path = f"{private_folder()}/ssh-{name}"
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH or set(path) & set('"\\%$'):
        return []
    return ["ControlMaster=auto", f'ControlPath="{path}"', f"ControlPersist={_KEPT_OPEN}"]
