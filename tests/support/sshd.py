"""A real OpenSSH server on a loopback port, with its own keys and configuration.

    with sshd.serving() as server:
        user = User(home, variables=server.variables)
        user.run("scp", "a.txt", f"{server.host}:")

It logs in as `tester`, who cannot read root's temporary folders.
"""

import os
import pwd
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.needs import missing, program
from tests.support.tester import LOGIN
from tests.support.waiting import until

_SSHD = "/usr/sbin/sshd"


@dataclass
class Server:
    home: Path  # of `tester`, while logged in here
    known_hosts: Path
    variables: dict[str, str]  # under which `ssh` and `scp` know the names below, and no others
    _log: Path
    _process: subprocess.Popen
    host = "cluster"
    unreachable_host = "switched-off"

    @property
    def config(self):
        """The client's."""
        return self.known_hosts.with_name("config")

    def logins(self):
        """How many connections there have been."""
        return self._log.read_text().count("Accepted publickey")

    def drop_connections(self):
        """As a failing network would. Returns whether there was one."""
        sessions = psutil.Process(self._process.pid).children(recursive=True)
        dropped = False
        for session in sessions:
            with suppress(psutil.NoSuchProcess):
                if session.name().startswith("sshd"):
                    session.kill()
                    dropped = True
        return dropped

    @contextmanager
    def out_of_reach(self):
        """Meanwhile, a new connection is refused."""
        before = self.config.read_text()
        self.config.write_text(before.replace(f"Host {self.host}\n", "Host none\n"))
        try:
            self.drop_connections()
            yield
        finally:
            self.config.write_text(before)

    def run(self, *words):
        """As `tester`, but not through the server."""
        return subprocess.check_output(words, cwd=self.home, text=True, **_as_tester())


@contextmanager
def serving(variables=()):
    """`variables` are what a login finds in its environment, such as a scheduler's."""
    if not os.path.exists(_SSHD):
        missing("the package openssh-server")
    if os.geteuid() or LOGIN not in {account.pw_name for account in pwd.getpwall()}:
        missing(f"root, and the account {LOGIN}: testbed/htcondor up")
    with tempfile.TemporaryDirectory(prefix="swath-test-sshd-") as name, socket.socket() as deaf:
        root = Path(name)
        root.chmod(0o755)
        deaf.bind(("127.0.0.1", 0))  # and never listens
        port = _free_port()
        _configure_server(root, port, dict(variables))
        _configure_client(root, port, deaf.getsockname()[1])
        log = root / "server" / "log"
        process = subprocess.Popen(
            [_SSHD, "-D", "-f", root / "server" / "config", "-E", log],
            stdin=subprocess.DEVNULL,
            **_as_tester(),
        )
        path = {"PATH": f"{root}/client/bin:{os.environ['PATH']}"}
        server = Server(root / "home", root / "client" / "known_hosts", path, log, process)
        try:
            until(lambda: process.poll() is not None or (log.exists() and log.read_text()))
            assert "listening" in log.read_text(), log.read_text()
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                server.drop_connections()
            process.terminate()
            process.wait()


def _configure_server(root, port, variables):
    for folder in ("home", "server", "client"):
        (root / folder).mkdir(0o700)
    for key in ("server/key", "client/key"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / key], check=True
        )
    shutil.copy(root / "client" / "key.pub", root / "server" / "authorized_keys")
    variables |= {"HOME": str(root / "home")}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    (root / "server" / "login").write_text(f'{exports}cd && eval "$SSH_ORIGINAL_COMMAND"\n')
    (root / "server" / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\n"
        f"HostKey {root}/server/key\n"
        f"AuthorizedKeysFile {root}/server/authorized_keys\n"
        "PasswordAuthentication no\n"
        "KbdInteractiveAuthentication no\n"
        "StrictModes no\n"
        "PidFile none\n"
        "Subsystem sftp /usr/lib/openssh/sftp-server\n"
        f"ForceCommand exec bash {root}/server/login\n"
    )
    subprocess.run(["chown", "-R", f"{LOGIN}:", root / "home", root / "server"], check=True)


def _configure_client(root, port, closed_port):
    client = root / "client"
    host_key = (root / "server" / "key.pub").read_text()
    (client / "known_hosts").write_text(f"[127.0.0.1]:{port} {host_key}")
    (client / "config").write_text(
        f"Host {Server.host}\n"
        f"  Port {port}\n"
        "Host *\n"
        "  HostName 127.0.0.1\n"
        f"  Port {closed_port}\n"
        f"  User {LOGIN}\n"
        f"  IdentityFile {client}/key\n"
        "  IdentitiesOnly yes\n"
        "  IdentityAgent none\n"
        f"  UserKnownHostsFile {client}/known_hosts\n"
    )
    # OpenSSH finds its configuration through the account, and not through $HOME.
    (client / "bin").mkdir()
    for name in ("ssh", "scp"):
        wrapper = client / "bin" / name
        wrapper.write_text(f'#!/bin/sh\nexec {program(name)} -F {client}/config "$@"\n')
        wrapper.chmod(0o755)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _as_tester():
    return {"user": LOGIN, "group": LOGIN, "extra_groups": []}
