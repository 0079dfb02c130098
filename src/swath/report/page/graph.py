"""This module draws the process graph as SVG, whole and within the width of the page.

A short graph goes from left to right. A longer one has a row for each process, and its arrows run
down beside the boxes, so that none passes behind one.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from swath.report.page.markup import canvas, tag
from swath.report.text import one_line

Feeders = Mapping[str, Sequence[str]]  # upstream first
Counts = Mapping[str, Mapping[str, int]]

_MOST_COLUMNS = 5
_BOX_WIDTH, _WIDE_BOX, _BOX_HEIGHT, _COLUMN, _ROW = 150, 380, 44, 200, 62
_TRACK, _ALL_TRACKS = 16, 580
_LETTER, _SMALL_LETTER = 7.6, 5.6  # their mean widths
_ARROW = "m-7-4l7 4l-7 4"


def graph(feeders: Feeders, counts: Counts) -> Element:
    feeders = {name: [e for e in earlier if e in feeders] for name, earlier in feeders.items()}
    columns: dict[str, int] = {}
    for process, earlier in feeders.items():
        columns[process] = max((columns[name] + 1 for name in earlier), default=0)
    if max(columns.values()) < _MOST_COLUMNS:
        return _across(feeders, columns, counts)
    return _downwards(feeders, counts)


def _across(feeders: Feeders, columns: Mapping[str, int], counts: Counts) -> Element:
    places: dict[str, tuple[int, int]] = {}
    heights: Counter[int] = Counter()
    edges, boxes = [], []
    for process, earlier in feeders.items():
        x = 1 + columns[process] * _COLUMN
        y = 14 + heights[x] * _ROW
        heights[x] += 1
        places[process] = x, y
        for left, top in map(places.__getitem__, earlier):
            x0, y0, y1 = left + _BOX_WIDTH, top + _BOX_HEIGHT // 2, y + _BOX_HEIGHT // 2
            over = -_BOX_HEIGHT if x - left > _COLUMN else 0  # around the boxes between
            curve = f"M{x0} {y0}C{x0 + 30} {y0 + over} {x - 30} {y1 + over} {x} {y1}{_ARROW}"
            edges.append(tag("path", d=curve, class_="edge"))
        boxes.append(_box(process, counts, x, y, _BOX_WIDTH))
    width, height = max(heights) + _BOX_WIDTH + 2, max(heights.values()) * _ROW
    return canvas("Process graph", width, height, [*edges, *boxes])


def _downwards(feeders: Feeders, counts: Counts) -> Element:
    rows = {process: row for row, process in enumerate(feeders)}
    takers: list[list[int]] = [[] for _ in rows]
    for process, earlier in feeders.items():
        for name in earlier:
            takers[rows[name]].append(rows[process])
    tracks = _tracks(takers)
    count = max(tracks.values(), default=0)
    gap = min(_TRACK, _ALL_TRACKS / max(count, 1))
    x, parts = round(12 + count * gap), []
    for process, row in rows.items():
        y = 2 + row * _ROW
        if takers[row] == [row + 1]:
            line = f"M{x + 30} {y + _BOX_HEIGHT}V{y + _ROW}m-4-7l4 7l4-7"
            parts.append(tag("path", d=line, class_="edge"))
        elif takers[row]:
            left = round(x - 10 - tracks[row] * gap)
            turns = (
                f"V{n * _ROW + 8}q0 8 8 8H{x}{_ARROW}M{left} {n * _ROW + 8}" for n in takers[row]
            )
            line = f"M{x} {y + 32}H{left + 8}q-8 0-8 8{''.join(turns)}"
            parts.append(tag("path", d=line, class_="edge"))
        parts.append(_box(process, counts, x, y, _WIDE_BOX))
    return canvas("Process graph", x + _WIDE_BOX + 2, len(rows) * _ROW, parts)


def _tracks(takers: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give a track, from 1, to each row that feeds more than the next. Short ones go inside."""
    spans = [(row, later[-1]) for row, later in enumerate(takers) if later and later[-1] > row + 1]
    tracks: dict[int, int] = {}
    for start, end in sorted(spans, key=lambda span: span[1] - span[0]):
        taken = {track for row, track in tracks.items() if row < end and takers[row][-1] > start}
        tracks[start] = min(set(range(1, len(taken) + 2)) - taken)
    return tracks


def _box(process: str, counts: Counts, x: int, y: int, width: int) -> Element:
    own = counts.get(process, {})
    totals = ", ".join(f"{n:,} {state}" for state, n in own.items() if n) or "no tasks"
    kind = "failed" if own.get("failed") else "done" if own else "idle"
    room = width - 20
    return tag(
        "g",
        tag("title", f"{one_line(process)}: {totals}"),
        tag("rect", x=x, y=y, width=width, height=_BOX_HEIGHT, rx=6, class_=kind),
        tag("text", one_line(process, int(room / _LETTER)), x=x + 10, y=y + 19),
        tag(
            "text", one_line(totals, int(room / _SMALL_LETTER)), x=x + 10, y=y + 35, class_="small"
        ),
    )
