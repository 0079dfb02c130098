"""Pieces of commands with which tasks wait for each other."""

import re


def until_lines(name, count):
    return f"until [ $(cat {name} 2>/dev/null | wc -l) -ge {count} ]; do sleep 0.05; done"


def meet(count):
    """Goes on only once that many tasks have started."""
    return f"echo >> met; {until_lines('met', count)}"


# With `most_at_once`, tells how many tasks ran side by side.
ENTER, LEAVE = "echo + >> traffic", "echo - >> traffic"


def most_at_once(user):
    signs = user.lines_of("traffic")
    return max(2 * signs[:n].count("+") - n for n in range(len(signs) + 1))


def submissions(done):
    return int(re.search(r"\((\d+) submission", done.stderr)[1])
