"""What the commands of PBS and Torque have in common."""

import getopt
import os
import pwd
import re
from abc import abstractmethod
from pathlib import Path

from swath.backends import Reply
from tests.support.standins.scheduler import Refusal, Scheduler

SERVER = "node1"
USER = pwd.getpwuid(os.getuid()).pw_name


class PbsFamily(Scheduler):
    programs = ("qsub", "qstat", "qdel", "qselect")
    version: Reply
    no_server: int  # the exit status of qstat

    def __init__(self, folder):
        super().__init__(folder)
        self.limits = {}  # more attributes, by the name of a queue or at None for the server

    @abstractmethod
    def server_attributes(self): ...

    @abstractmethod
    def list_jobs(self, call, options, ids): ...

    def qstat(self, call):
        if call.words == ["--version"]:
            return self.version
        options, ids, _ = self.parse("qstat", call, "BQftx1")
        self.connect("qstat", self.no_server)
        if "-f" not in options:
            raise Refusal(2, "qstat: the stand-in has no tables, which cut names and ids")
        if "-B" in options:
            attributes = {"default_queue": "normal", **self.server_attributes()}
            attributes |= self.limits.get(None, {})
            return Reply(0, record("Server", SERVER, attributes), "")
        if "-Q" in options:
            return Reply(0, "".join(map(self._queue, self.queues)), "")
        return self.list_jobs(call, options, ids)

    def parse(self, program, call, letters):
        """The options, the other words, and the resources of every -l."""
        try:
            pairs, rest = getopt.getopt(call.words, letters)
        except getopt.GetoptError as error:
            raise usage(program, f"invalid option -- '{error.opt}'") from None
        requests = [part for flag, value in pairs if flag == "-l" for part in value.split(",")]
        return dict(pairs), rest, dict(request.partition("=")[::2] for request in requests)

    def connect(self, program, exit_code):
        if self.down:
            message = f"{program}: cannot connect to server {SERVER} (errno=111)"
            raise Refusal(exit_code, f"Connection refused\n{message}")

    def admit(self, job):
        """The checks that both servers make."""
        if not -1024 <= int(job.options.get("-p", 0)) <= 1023:
            raise usage("qsub", "illegal -p value")
        self.connect("qsub", 162)
        queue = job.options.get("-q", "normal")
        if queue not in self.queues:
            raise Refusal(170, "qsub: Unknown queue")
        for name, value in job.resources.items():
            form = {"mem": r"\d+([kmgt]?b)?", "walltime": r"\d+(:\d+){0,2}"}.get(name, ".+")
            if not re.fullmatch(form, value):
                raise Refusal(166, "qsub: Illegal attribute or resource value")
        default, longest = self.queues[queue]
        clock = reversed(job.resources.get("walltime", "0").split(":"))
        job.seconds = sum(int(part) * 60**n for n, part in enumerate(clock)) or default
        if longest and job.seconds > longest:
            raise Refusal(188, "qsub: Job violates queue and/or server resource limits")

    def dependencies(self, job):
        """The kind and the id of each."""
        text = job.options.get("-W", "").partition("depend=")[2]
        groups = [group.split(":") for group in text.split(",") if group]
        return [(kind, word) for kind, *words in groups for word in words]

    def id_of(self, job, element=None):
        if job.elements[0].index is None:
            return f"{job.number}.{SERVER}"
        return f"{job.number}[{element.index if element else ''}].{SERVER}"

    def look_up(self, word):
        """The job, if there ever was one, and what stood between the brackets."""
        match = re.fullmatch(rf"(\d+)(?:\[([\d-]*)\])?(?:\.{SERVER})?", word)
        job = match and self.jobs.get(int(match[1]))
        if not job or (match[2] is None) != (job.elements[0].index is None):
            return None, None
        return job, match[2]

    def own_variables(self, job, element):
        """Without -V, a job gets nothing of the caller's."""
        inherited = job.call.environment if "-V" in job.options else {}
        return inherited | {
            "HOME": str(self.home),
            "PATH": os.defpath,
            "PBS_JOBID": self.id_of(job, element),
            "PBS_O_WORKDIR": job.call.folder,
        }

    def leave_files(self, job, suffix, spooled):
        for stream in "o" if job.options.get("-j") == "oe" else "oe":
            name = job.options.get(f"-{stream}", f"{job.name}.{stream}{job.number}{suffix}")
            Path(job.call.folder, name.removeprefix("localhost:")).write_bytes(spooled.read_bytes())
        spooled.unlink()

    def last_words(self, reason):
        excess = {"time": "walltime 65 exceeded limit 60", "memory": "mem 9kb exceeded limit 8kb"}
        return f"=>> PBS: job killed: {excess[reason]}\n" if reason in excess else ""

    def _queue(self, name):
        clocks = [s and f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}" for s in self.queues[name]]
        times = {"resources_default.walltime": clocks[0], "resources_max.walltime": clocks[1]}
        return record(
            "Queue", name, {"queue_type": "Execution", **times, **self.limits.get(name, {})}
        )


def after_any(job):
    return lambda _: job.is_over or None


def usage(program, complaint):
    return Refusal(2, f"{program}: {complaint}\nusage: {program} [options]")


def record(heading, name, attributes, folded=True):
    lines = [f"{heading}: {name}"]
    for key, value in attributes.items():
        for part in re.split(r"(?<=\]),", str(value)) if value is not None else ():
            line = f"    {key} = {part}"  # each rule of a limit has a line of its own
            width = 78 if folded else len(line)
            lines.append("\n\t".join(line[n : n + width] for n in range(0, len(line), width)))
    return "\n".join(lines) + "\n\n"
