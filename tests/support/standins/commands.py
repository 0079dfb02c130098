"""Two ways to reach a model scheduler: programs on the PATH, and a transport in this process."""

import marshal
import os
import socketserver
import sys
import threading
from contextlib import contextmanager, suppress

from swath.backends import Reply
from swath.transport.shell import NoSuchProgram, Shell
from tests.support.standins.scheduler import Call

# It imports next to nothing, since tests start it hundreds of times.
_PROGRAM = """#!{python} -IS
import _socket, marshal, posix, sys
name = sys.argv[0].rpartition("/")[2]
script = sys.stdin.buffer.read() if name.endswith("sub") and "-V" not in sys.argv else b""
server = _socket.socket(_socket.AF_UNIX)
server.connect({address!r})
server.sendall(marshal.dumps((name, sys.argv[1:], script, posix.environ, posix.getcwd())))
server.shutdown(_socket.SHUT_WR)
code, stdout, stderr = marshal.loads(b"".join(iter(lambda: server.recv(65536), b"")))
print(end=stdout)
print(end=stderr, file=sys.stderr)
sys.exit(code)
"""


@contextmanager
def programs_of(scheduler, folder):
    """Gives the folder to put on the PATH."""
    address = str(folder / "socket")
    (folder / "bin").mkdir()
    for name in scheduler.programs:
        (folder / "bin" / name).write_text(_PROGRAM.format(python=sys.executable, address=address))
        (folder / "bin" / name).chmod(0o755)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(EOFError, BrokenPipeError):  # the program was killed
                name, words, script, variables, cwd = marshal.loads(self.rfile.read())
                environment = {os.fsdecode(k): os.fsdecode(v) for k, v in variables.items()}
                reply = scheduler.answer(name, Call(words, os.fsdecode(script), environment, cwd))
                self.wfile.write(marshal.dumps((reply.exit_code, reply.stdout, reply.stderr)))

    with socketserver.UnixStreamServer(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield folder / "bin"
        finally:
            server.shutdown()


class DirectTransport:
    """`replies` are given in place of the scheduler's, one for each of the next commands."""

    def __init__(self, scheduler):
        self.environment = {"PATH": os.defpath}
        self.replies: list[Reply] = []
        self._scheduler = scheduler

    def run(self, command):
        program, *words = command.words
        if program in ("id", "sh"):
            return Shell().run(command)
        if self.replies:
            return self.replies.pop(0)
        if program not in self._scheduler.programs:
            raise NoSuchProgram(program)
        kept = {
            name: value
            for name, value in self.environment.items()
            if not name.startswith(command.unset_prefixes)
        }
        environment = kept | dict(command.set_variables)
        call = Call(words, command.stdin, environment, str(self._scheduler.home))
        return self._scheduler.answer(program, call)
