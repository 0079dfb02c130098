"""The commands of IBM LSF 10 or, with `is_openlava`, those of OpenLava."""

import re
import signal
from pathlib import Path

from swath.backends import Reply, ranges
from tests.support.standins.scheduler import SLOTS, Element, Job, Refusal, Scheduler

_STATES = {"queued": "PEND", "running": "RUN"}
_KILLS = {
    "owner": (130, "TERM_OWNER: job killed by owner"),
    "time": (140, "TERM_RUNLIMIT: job killed after reaching LSF run time limit"),
    "memory": (130, "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit"),
}
_WIDE_HEADING = "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME"
_HOSTS_HEADING = "HOST_NAME          STATUS       JL/U    MAX  NJOBS    RUN  SSUSP  USUSP    RSV"
_ARRAYS_HEADING = "JOBID    ARRAY_SPEC  OWNER   NJOBS PEND DONE  RUN EXIT SSUSP USUSP PSUSP"


class Lsf(Scheduler):
    programs = ("bsub", "bjobs", "bkill", "bparams", "bqueues", "bhosts", "bmod")

    def __init__(self, folder):
        super().__init__(folder)
        self.is_openlava = False
        self.most_priority = None
        self.not_found_status = 255  # 0 at some sites
        self.hosts = {"node1": "ok"}  # with the status of each; jobs run only on the first
        self.queue_text = {}  # more of what `bqueues -l` says, by queue

    def bhosts(self, call):
        options, names = _parse("bhosts", call.words, ("-w", "-R="))
        self._connect(call)
        unwanted = re.findall(r"hname!='?([\w.]+)", options.get("-R", ""))
        rows = [
            f"{name:18} {status:15} -  {SLOTS:5}      0      0      0      0      0"
            for name, status in self.hosts.items()
            if name in (names or self.hosts) and name not in unwanted
        ]
        return Reply(0, _lines([_HOSTS_HEADING, *rows]), "")

    def bmod(self, call):
        options, [number] = _parse("bmod", call.words, ("-R=", "-Rn"))
        self._connect(call)
        self.jobs[int(number)].options["-R"] = options.get("-R", "")
        return Reply(0, f"Parameters of job <{number}> are being changed\n", "")

    def bparams(self, call):
        self._connect(call)
        lines = ["MBD_SLEEP_TIME = 10 (seconds)", f"MAX_JOB_ARRAY_SIZE = {self.array_size or 1000}"]
        lines += [f"MAX_USER_PRIORITY = {self.most_priority}"] * bool(self.most_priority)
        return Reply(0, "".join(f"A parameter:\n    {line}\n\n" for line in lines), "")

    def bqueues(self, call):
        self._connect(call)
        text = ""
        for name, (default, longest) in self.queues.items():
            mark = "  This is the default queue." if name == "normal" else ""
            text += f"\nQUEUE: {name}\n  -- No description provided.{mark}\n\n"
            if default:
                text += f"DEFAULT LIMITS:\n RUNLIMIT\n {default / 60:.1f} min of node1\n\n"
                text += "MAXIMUM LIMITS:"
            if longest:
                text += f"\n {'CPULIMIT':24} RUNLIMIT\n"
                text += f" {'9999.0 min of node1':24} {longest / 60:.1f} min of node1\n"
            text += self.queue_text.get(name, "")
        return Reply(0, text, "")

    def bsub(self, call):
        if call.words == ["-V"]:
            product = "OpenLava 4.0" if self.is_openlava else "IBM Spectrum LSF Standard 10.1.0.14"
            return Reply(0, "", f"{product}, Jan 10 2023\n")
        newer = () if self.is_openlava else ("-gpu=", "-rn", "-ti")
        known = (
            "-J=",
            "-o=",
            "-n=",
            "-R=",
            "-M=",
            "-W=",
            "-q=",
            "-P=",
            "-sp=",
            "-w=",
            "-H",
            *newer,
        )
        directives = " ".join(re.findall(r"(?m)^\s*#\s*BSUB(.*)", call.stdin)).split()
        options, command = _parse("bsub", directives + call.words, known)
        if command:
            raise _refusal("The stand-in takes a script only on standard input")
        match = re.fullmatch(r"([\w.-]+)\[([1-9][\d,:-]*)\](?:%(\d+))?", options["-J"], re.ASCII)
        if not match or len(options["-J"]) > 255:
            raise _refusal("Bad job name")
        elements = [Element(index) for index in ranges.expand(match[2])]
        job = Job(match[1], call, options, elements, int(match[3] or 0), held="-H" in options)
        self._connect(call)
        self._admit(job)
        terms = options["-w"].split(" && ") if "-w" in options else []
        job.conditions = [self._condition(job, term) for term in terms]
        self.accept(job)
        queue = f"queue <{options['-q']}>" if "-q" in options else "default queue <normal>"
        line = f"Job <{job.number}> is submitted to {queue}.\n"
        if "BSUB_QUIET" in call.environment:
            line = ""
        if "BSUB_STDERR" in call.environment:
            return Reply(0, self.notice, line)
        return Reply(0, self.notice + line, "")

    def bjobs(self, call):
        newer = () if self.is_openlava else ("-o=",)
        options, ids = _parse("bjobs", call.words, ("-a", "-A", "-w", "-noheader", *newer))
        self._connect(call)
        if not options.keys() & {"-w", "-o"}:
            raise Refusal(255, "The stand-in has no default table, which sites redefine")
        jobs = list(self.jobs.values()) if "-a" in options else self.live_jobs()
        complaints = [] if jobs else ["No job found"]
        if ids:
            jobs = [self.jobs[int(word)] for word in ids if int(word) in self.jobs]
            complaints = [f"Job <{w}> is not found" for w in ids if int(w) not in self.jobs]
        if "-A" in options:
            heading, rows = _ARRAYS_HEADING, [self._array_row(job) for job in jobs]
        else:
            heading = _WIDE_HEADING
            rows = [self._row(job, e, options.get("-o")) for job in jobs for e in job.elements]
        rows = [heading, *rows] if rows and "-noheader" not in options else rows
        return Reply(self.not_found_status if complaints else 0, _lines(rows), _lines(complaints))

    def bkill(self, call):
        self._connect(call)
        complaints = []
        for word in call.words:
            number, indices = re.fullmatch(r"([1-9]\d*)(?:\[([1-9][\d,-]*)\])?", word).groups()
            job = self.jobs.get(int(number))
            if not job:
                complaints.append(f"Job <{word}>: No matching job found")
                continue
            chosen = [e for e in job.elements if not indices or e.index in ranges.expand(indices)]
            if not indices:
                reason = "Job has already finished" if job.is_over else "Operation is in progress"
                complaints.append(f"Job <{word}>: {reason}")
            for element in chosen:
                if indices and element.phase == "ended":
                    complaints.append(f"Job <{number}[{element.index}]>: Job has already finished")
                self.kill(job, element, "owner")
        return Reply(255 if complaints else 0, "", _lines(complaints))

    def surroundings(self, job, element):
        own = {"LSB_JOBID": str(job.number), "LSB_JOBINDEX": str(element.index)}
        variables = {n: value for n, value in job.call.environment.items() if n.isidentifier()}
        return job.call.folder, variables | own, 0o022

    def removes_orphans(self, job):
        return "-ti" in job.options

    def kill_signal(self, reason):
        return signal.SIGUSR2 if reason == "time" else signal.SIGINT

    def deliver(self, job, element, spooled):
        output = spooled.read_bytes()
        spooled.unlink()
        if "-o" not in job.options:
            self.mail.append(output.decode())
            return
        name = job.options["-o"].replace("%J", str(job.number)).replace("%I", str(element.index))
        with open(Path(job.call.folder, name), "ab") as file:
            file.write(output)

    def _connect(self, call):
        if self.down:
            assert call.environment.get("LSB_NTRIES"), "the real command would wait for ever"
            raise Refusal(255, "Connection refused by server")

    def _condition(self, job, term):
        match = re.fullmatch(r"(done|ended)\((\d+)(\[\*\])?\)", term)
        if not match:
            raise _refusal("Dependency condition syntax error")
        other = self.jobs.get(int(match[2]))
        if not other:
            raise _refusal(f"{match[2]}: No matching job found")
        if match[3] and len(other.elements) != len(job.elements):
            raise _refusal("Dependent arrays do not have the same size")

        def condition(element):
            awaited = [other.elements[job.elements.index(element)]] if match[3] else other.elements
            ended = [each for each in awaited if each.phase == "ended"]
            if match[1] == "done" and not all(each.succeeded for each in ended):
                return False
            return len(ended) == len(awaited) or None

        return condition

    def _admit(self, job):
        options = job.options
        size = r"\d+" if self.is_openlava else r"\d+([KMGT]B)?"
        if not re.fullmatch(size, options.get("-M", "1")):
            raise _refusal(f"{options['-M']}: MEMLIMIT value should be a positive integer")
        section = (
            r"select\[[^]]+\]|span\[(hosts=1|ptile=\d+)\]"
            rf"|rusage\[(mem|tmp)={size}(:(mem|tmp)={size})?\]"
        )
        if not re.fullmatch(f"(({section}) ?)*", options.get("-R", "")):
            raise _refusal("Bad resource requirement syntax")
        queue = options.get("-q", "normal")
        if queue not in self.queues:
            raise _refusal(f"{queue}: No such queue")
        default, longest = self.queues[queue]
        job.seconds = 60 * int(options.get("-W", 0)) or default
        if longest and job.seconds > longest:
            raise _refusal("RUNLIMIT: Cannot exceed queue's hard limit(s)")
        if int(options.get("-n", 1)) > SLOTS * len(self.hosts):
            raise _refusal("Too many processors requested")
        if "-sp" in options and not self.most_priority:
            raise _refusal("Job priority control undefined")
        if "-sp" in options and not 1 <= int(options["-sp"]) <= self.most_priority:
            raise _refusal("Bad user priority")
        if job.elements[-1].index > (self.array_size or 1000):
            raise _refusal("Job array index too large")
        if not self.has_room_for(len(job.elements)):
            assert job.call.environment.get("LSB_NTRIES"), "the real bsub would wait for ever"
            raise _refusal("User <someone>: Pending job threshold reached")

    def _row(self, job, element, columns):
        code, reason = _KILLS.get(element.killed_for, (element.exit_code, "-"))
        state = element.shown_as or _STATES.get(element.phase, "DONE" if code == 0 else "EXIT")
        state = "PSUSP" if job.held and state == "PEND" else state
        if not columns:
            host = "   -" if element.phase == "queued" else "node1"
            rest = f"normal     node1       {host:11} {job.name}[{element.index}] Dec 25 10:52"
            return f"{job.number:<7} someone {state:5} {rest}"
        names, delimiter = re.fullmatch(r"(.*) delimiter='(.)'", columns).groups()
        fields = {
            "jobid": job.number,
            "jobindex": element.index,
            "stat": state,
            "exec_host": "-" if element.phase == "queued" else "node1",
            "exit_code": code if state == "EXIT" and element.exit_code is not None else "-",
            "exit_reason": reason if state == "EXIT" else "-",
        }
        return delimiter.join(str(fields[name]) for name in names.split())

    def _array_row(self, job):
        counts = (len(job.elements), *map(job.count, ("queued", "ended", "running")), 0, 0, 0, 0)
        name = job.options["-J"]
        return f"{job.number:<8} {name} someone " + " ".join(f"{n:4}" for n in counts)


def _parse(program, words, known):
    """An option in `known` ends in = if it takes a value."""
    options, words = {}, list(words)
    while words and words[0].startswith("-"):
        flag = words.pop(0)
        if flag not in known and f"{flag}=" not in known:
            raise Refusal(255, f"{program}: illegal option -- {flag[1:]}")
        value = "" if flag in known else words.pop(0)
        options[flag] = f"{options[flag]} {value}" if flag == "-R" in options else value
    return options, words


def _lines(lines):
    return "".join(f"{line}\n" for line in lines)


def _refusal(reason):
    return Refusal(255, f"{reason}. Job not submitted.")
