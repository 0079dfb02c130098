"""After its first few commands, an element starts plain ones without a shell. No task can tell."""

import json

FIRST = ["/bin/true"] * 30


def test_each_command_gives_what_it_gives_as_an_elements_first(user):
    user.write("no-first-line", 'echo "run by ${BASH_VERSION:+bash} $1"').chmod(0o755)
    user.write("not-a-program", "")
    user.write("bin/dies", "#!/bin/sh\nkill -SEGV $$").chmod(0o755)
    user.environment["PATH"] = f"{user.folder}/bin:{user.environment['PATH']}"
    commands = ["./no-first-line a", "./not-a-program", "./absent", "absent", "dies", "./bin"]
    commands += [
        "printenv _ SHLVL PWD",
        "grep -E '^Sig(Ign|Blk)' /proc/self/status",
        "ls /proc/self/fd",
    ]

    def outcomes(before, *flags):
        lines = "\n".join([*before, *commands]).encode()
        done = user.swath("map", "-j1", *flags, stdin=lines, code=1)
        rows = map(json.loads, user.swath("status", "--tasks", "jsonl").lines[len(before) :])
        statuses = [(row["cause"], row["exit_code"], row["message"]) for row in rows]
        return done.stdout, done.stderr.partition("swath: run")[0], statuses

    assert outcomes(FIRST, "--group", "100") == outcomes([], "--group", "1")


def test_later_commands_start_no_shell_and_have_their_own_variables(user):
    trace = "strace", "-fqe", "trace=execve", "-o", "trace", user.python, "-m", "swath"
    done = user.run(
        *trace, "map", "-j1", "--group=100", "--count=100", "printenv SWATH_INDEX PWD{}x", code=1
    )
    assert done.lines == list(map(str, range(100)))
    assert sum('"pipefail"' in line for line in user.lines_of("trace")) < 30
