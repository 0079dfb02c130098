"""This module shows progress: as a table redrawn on a terminal, or else as a line now and then."""

import os
import stat
import sys
import termios
import threading
from collections import Counter
from contextlib import suppress

import click

from swath.commands.screen import screen
from swath.model.units import format_time, plural
from swath.report.text import one_line, table
from swath.state.progress import STATES, Progress

_FRAME_SECONDS = 0.25
_FIRST_LINE_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 600.0
_WAITS_SHOWN = 3
_UNFINISHED = STATES[:3]


class Forecast:
    """A forecast takes each process to go on at its rate since it was first seen at work."""

    def __init__(self) -> None:
        # In the order of their appearance: the age at that time, and the tasks that had ended.
        self._since: dict[str, tuple[float, int]] = {}

    def note(self, progress: Progress, age: float) -> None:
        for process, counts in progress.counts.items():
            if process not in self._since or not (counts["running"] or _ended(counts)):
                self._since[process] = age, _ended(counts)

    def processes(self, progress: Progress) -> list[str]:
        return [process for process in self._since if process in progress.counts]

    def seconds_left(self, process: str, counts: Counter[str], age: float) -> float | None:
        since, ended_before = self._since[process]
        ended, unfinished = _ended(counts) - ended_before, _unfinished(counts)
        if not (ended and unfinished):
            return None
        half_done = counts["running"] / 2
        return (age - since) * (unfinished - half_done) / (ended + half_done)


def draw_table(progress: Progress, forecast: Forecast, age: float, height: int) -> list[str]:
    waits = [f"  {line}" for line in _describe_waits(progress)]
    processes = forecast.processes(progress)
    room = max(1, height - len(waits) - 4)
    shown = set(sorted(processes, key=lambda name: not _unfinished(progress.counts[name]))[:room])
    rows = [["process", *STATES, "time left"]]
    for process in filter(shown.__contains__, processes):
        counts = progress.counts[process]
        seconds = forecast.seconds_left(process, counts, age)
        left = _describe_left(seconds, process in progress.growing)
        rows.append([one_line(process, 22), *(f"{counts[state]:,}" for state in STATES), left])
    heading, *lines = table(rows)
    if not os.environ.get("NO_COLOR"):
        heading = click.style(heading, bold=True)
        failing = (progress.counts[name]["failed"] for name in processes if name in shown)
        lines = [click.style(x, "red") if n else x for x, n in zip(lines, failing, strict=True)]
    lines += [f"and {len(processes) - room:,} more"] * (len(processes) > room)
    return [f"run {progress.run}, {format_time(round(age))}", heading, *lines, *waits]


def draw_line(progress: Progress, forecast: Forecast, age: float) -> str:
    total = sum(progress.counts.values(), Counter[str]())
    parts = [", ".join(f"{total[s]:,} {s}" for s in STATES if total[s]) or "no tasks yet"]
    lefts = [forecast.seconds_left(*each, age) for each in progress.counts.items()]
    if longest := max(filter(None, lefts), default=None):
        parts.append(f"{_describe_left(longest, bool(progress.growing))} left")
    parts += _describe_waits(progress)
    return f"swath: run {progress.run} after {format_time(round(age))}: {'; '.join(parts)}"


class Display:
    """A display draws the latest progress on its own thread, so a paused terminal stalls no run."""

    def __init__(self) -> None:
        self._forecast = Forecast()
        self._redraws = _can_redraw()
        self._line_due = _FIRST_LINE_SECONDS
        self._latest: tuple[Progress, float] | None = None
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._run, name="swath-progress", daemon=True)
        with suppress(RuntimeError):  # at the limit on threads, the run goes on unseen
            self._thread.start()

    def show(self, progress: Progress, age: float) -> None:
        self._latest = progress, age

    def close(self) -> None:
        self._over.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        while not self._over.wait(_FRAME_SECONDS if self._redraws else 1):
            if self._latest:
                self._draw(*self._latest)

    def _draw(self, progress: Progress, age: float) -> None:
        self._forecast.note(progress, age)
        if self._redraws:
            with suppress(OSError, termios.error):
                if not _may_show_a_prompt():
                    height = os.get_terminal_size(2).lines or 24
                    screen.set_footer(draw_table(progress, self._forecast, age, height))
        elif age >= self._line_due:
            self._line_due = age + min(age, _LONGEST_PAUSE_SECONDS)
            screen.add_line(draw_line(progress, self._forecast, age))


def _can_redraw() -> bool:
    """Say whether to draw a table. A program that we pipe to may write to the terminal too."""
    is_piped = stat.S_ISFIFO(os.fstat(1).st_mode)
    return os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb" and not is_piped


def _may_show_a_prompt() -> bool:
    """Say whether a shell has the terminal, or this program is interactive and edits a line."""
    is_editing = hasattr(sys, "ps1") and not termios.tcgetattr(2)[3] & termios.ICANON
    return is_editing or os.tcgetpgrp(2) != os.getpgrp()


def _ended(counts: Counter[str]) -> int:
    return counts["done"] + counts["failed"]


def _unfinished(counts: Counter[str]) -> int:
    return sum(counts[state] for state in _UNFINISHED)


def _describe_left(seconds: float | None, growing: bool) -> str:
    if seconds is None:
        return ""
    step = 60 if seconds > 600 else 1
    return ("over " if growing else "about ") + format_time(max(1, round(seconds / step)) * step)


def _describe_waits(progress: Progress) -> list[str]:
    return [
        f"{plural(count, 'element')} in the queue: {one_line(words, 200)}"
        for words, count in progress.waits.most_common(_WAITS_SHOWN)
    ]
