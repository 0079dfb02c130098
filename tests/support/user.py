"""Someone who types `swath` in a folder of their own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PIPE = subprocess.PIPE


@dataclass
class Done:
    code: int
    stdout: bytes
    stderr: str

    @property
    def lines(self):
        return self.stdout.decode().splitlines()


class User:
    """`home` is an empty folder. `login` is another account to act as, with its own `python`."""

    def __init__(self, home: Path, *, variables=(), python=sys.executable, login=None):
        self.folder = home / "my work"
        self.config = home / "config"
        self.python = python
        for folder in (self.folder, self.config, home / "tmp"):
            folder.mkdir()
        self.environment = {
            **os.environ,
            "PWD": str(self.folder),
            "XDG_CONFIG_HOME": str(self.config),
            "TMPDIR": str(home / "tmp"),
            **dict(variables),
        }
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command compiles anew
        self._identity = {}
        if login:
            self._identity = {"user": login, "group": login, "extra_groups": []}
            subprocess.run(["chown", "-R", f"{login}:", home], check=True)
        self._started = []

    def swath(self, *words, stdin=b"", code=0):
        """Run to the end. Asserts the exit status, unless `code` is None."""
        return self.run(self.python, "-m", "swath", *words, stdin=stdin, code=code)

    def start_swath(self, *words, **streams):
        return self.start(self.python, "-m", "swath", *words, **streams)

    def run(self, *words, stdin=b"", code=0):
        return self.finish(self.start(*words), stdin=stdin, code=code)

    def start(self, *words, **streams):
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, **streams}
        process = self._spawn(words, start_new_session=True, **streams)
        self._started.append(process)
        return process

    def _spawn(self, words, **options):
        return subprocess.Popen(
            words, cwd=self.folder, env=self.environment, **self._identity, **options
        )

    def finish(self, process, stdin=b"", code=0):
        stdout, stderr = process.communicate(stdin or None)
        done = Done(process.returncode, stdout, (stderr or b"").decode(errors="replace"))
        assert code in (None, done.code), f"exit status {done.code}:\n{done.stderr}"
        return done

    def status(self, *words):
        return json.loads(self.swath("status", "--json", *words).stdout)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def lines_of(self, name):
        """Of a file that tasks append to; none while it does not exist."""
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def stored(self):
        """Every file and folder in the store."""
        return list((self.folder / ".swath").rglob("*"))

    def close(self):
        """End what a failed test left running. Ctrl-C, so that a driver cancels its jobs."""
        for process in self._started:
            if process.poll() is None:
                process.send_signal(2)
                try:
                    process.wait(30)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()
