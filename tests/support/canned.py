"""A transport with canned replies, for testing a backend with no scheduler."""

from swath.backends import ArrayJob, Reply, Resources

TAG = "swath-0a1b2c3d-1"


class Canned:
    """`replies` goes from the start of a command to its output, a `Reply` or an error to raise."""

    def __init__(self, replies):
        self.replies = dict(replies)
        self.commands = []

    def run(self, command):
        self.commands.append(command)
        start = max(filter(" ".join(command.words).startswith, self.replies), key=len)
        reply = self.replies[start]
        if isinstance(reply, Exception):
            raise reply
        return Reply(0, reply, "") if isinstance(reply, str) else reply

    def lines(self, program):
        return [" ".join(each.words) for each in self.commands if each.words[0] == program]


def refusal(stderr, code=1):
    return Reply(code, "", stderr)


def array_job(*, name="run", size=3, folder="/store/logs", throttle=None, **resources):
    script = "#!/bin/bash\ntrue\n"
    return ArrayJob(name, TAG, size, Resources(**resources), script, {}, folder, throttle)
