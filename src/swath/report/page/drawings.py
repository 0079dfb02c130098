"""This module draws the timeline and the process graph, as SVG."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from xml.etree.ElementTree import Element

from swath.model.units import format_time
from swath.report.page.markup import tag
from swath.report.page.usage import Usage
from swath.report.text import one_line

_SLICES = 400
_LEFT, _PLOT, _RIGHT, _LANE = 130, 800, 70, 44
_TICKS = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400, 604800)
_BOX_WIDTH, _BOX_HEIGHT, _COLUMN, _ROW = 150, 44, 200, 62


def timeline(usages: Mapping[str, Usage], start: float, end: float) -> Element:
    """Draw a lane for each process, whose height is the number of tasks at work."""
    span, bottom = max(end - start, 0.001), _LANE * len(usages)
    tick = next((each for each in _TICKS if span / each <= 10), span / 10)
    drawing = []
    for n in range(int(span / tick) + 1):
        x = _LEFT + _PLOT * n * tick / span
        drawing += [
            tag("line", x1=x, x2=x, y1=0, y2=bottom, class_="grid"),
            tag("text", format_time(n * tick), x=x, y=bottom + 16, class_="tick"),
        ]
    step = _PLOT / _SLICES
    for lane, (process, usage) in enumerate(usages.items(), 1):
        base, levels = lane * _LANE - 4, _levels(usage, start, span)
        peak = max(*levels, 1)
        heights = "".join(f"V{base - n / peak * (_LANE - 10):.1f}h{step:g}" for n in levels)
        marks = {int(_place(moment, start, span)) for moment in usage.failed_at}
        failures = "".join(f"M{_LEFT + n * step:g} {base + 3}v-12" for n in sorted(marks))
        drawing += [
            tag("text", one_line(process, 18), x=_LEFT - 10, y=base - 12, text_anchor="end"),
            tag("path", d=f"M{_LEFT} {base}{heights}V{base}Z", class_="work"),
            tag("path", d=failures, class_="mark"),
            tag("text", f"{round(peak):,}", x=_LEFT + _PLOT + 8, y=base - 24, class_="small"),
        ]
    return _canvas("Timeline", _LEFT + _PLOT + _RIGHT, bottom + 24, drawing)


def graph(feeders: Mapping[str, Sequence[str]], counts: Mapping[str, Mapping[str, int]]) -> Element:
    """Draw the processes as boxes with arrows between them. `feeders` lists them upstream first."""
    places: dict[str, tuple[int, int]] = {}
    heights: Counter[int] = Counter()
    edges, boxes = [], []
    for process, earlier in feeders.items():
        sources = [places[name] for name in earlier if name in places]
        x = max((left + _COLUMN for left, _ in sources), default=1)
        y = 14 + heights[x] * _ROW
        heights[x] += 1
        places[process] = x, y
        for left, top in sources:
            x0, y0, y1 = left + _BOX_WIDTH, top + _BOX_HEIGHT // 2, y + _BOX_HEIGHT // 2
            over = -_BOX_HEIGHT if x - left > _COLUMN else 0  # around the boxes between
            curve = f"M{x0} {y0}C{x0 + 30} {y0 + over} {x - 30} {y1 + over} {x} {y1}m-7-4l7 4l-7 4"
            edges.append(tag("path", d=curve, class_="edge"))
        own = counts.get(process, {})
        totals = ", ".join(f"{n:,} {state}" for state, n in own.items() if n) or "no tasks"
        kind = "failed" if own.get("failed") else "done" if own else "idle"
        box = [
            tag("title", f"{one_line(process)}: {totals}"),
            tag("rect", x=x, y=y, width=_BOX_WIDTH, height=_BOX_HEIGHT, rx=6, class_=kind),
            tag("text", one_line(process, 17), x=x + 10, y=y + 19),
            tag("text", one_line(totals, 23), x=x + 10, y=y + 35, class_="small"),
        ]
        boxes.append(tag("g", *box))
    width, height = max(heights) + _BOX_WIDTH + 2, max(heights.values()) * _ROW
    return _canvas("Process graph", width, height, [*edges, *boxes])


def _canvas(label: str, width: int, height: int, parts: Sequence[Element]) -> Element:
    svg = tag("svg", *parts, width=width, height=height, role="img", aria_label=label)
    return tag("div", svg, class_="wide")


def _place(moment: float, start: float, span: float) -> float:
    return min(max(0.0, (moment - start) / span * _SLICES), _SLICES - 1e-6)


def _levels(usage: Usage, start: float, span: float) -> list[float]:
    """Return the mean number of running tasks in each slice of time."""
    changes = [0.0] * (_SLICES + 1)
    for moments, sign in ((usage.starts, 1), (usage.ends, -1)):
        for moment in moments:
            whole, part = divmod(_place(moment, start, span), 1)
            changes[int(whole)] += sign * (1 - part)
            changes[int(whole) + 1] += sign * part
    return list(accumulate(changes[:-1]))
