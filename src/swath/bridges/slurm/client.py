"""This is sbatch, squeue, sacct and scancel under `swath wrap`, which does their work.

It imports only what is built into Python, since it is started for each job.
"""

import _socket
import marshal
import posix
import sys


def main(socket_path: str, host: str) -> int:
    name, line = sys.argv[0].rpartition("/")[2], _socket.socket(_socket.AF_UNIX)
    try:
        line.connect(socket_path)
        with open(line.fileno(), "rb", closefd=False) as replies:
            call = name, sys.argv[1:], posix.getcwd(), _environment(), posix.umask(0)
            line.sendall(marshal.dumps(marshal.dumps(call)))
            while True:
                what, number, data = marshal.load(replies)
                if what == "read":
                    line.sendall(marshal.dumps(marshal.dumps(_read(data, number))))
                    continue
                stream = sys.stdout if what == "show" else sys.stderr
                stream.buffer.write(data)
                stream.flush()
                if what == "exit":
                    posix._exit(number)
    except BrokenPipeError:
        posix._exit(141)
    except KeyboardInterrupt:
        return 130
    except (OSError, EOFError):
        why = "has ended" if posix.uname().nodename == host else f"can be reached only on {host}"
        print(
            f"{name}: error: Unable to contact slurm controller: swath wrap {why}", file=sys.stderr
        )
        return 1


def _environment() -> dict[bytes, bytes]:
    try:  # as it was before Python set LC_CTYPE
        with open("/proc/self/environ", "rb") as file:
            return dict(each.partition(b"=")[::2] for each in file.read().split(b"\0") if each)
    except OSError:
        return dict(posix.environ)


def _read(path: bytes, most: int) -> bytes | None:
    try:
        with open(path or 0, "rb") as file:
            return file.read(most)
    except OSError:
        return None
