"""This module draws the timeline, as SVG."""

from collections.abc import Mapping
from itertools import accumulate
from xml.etree.ElementTree import Element

from swath.model.units import format_time
from swath.report.page.markup import canvas, tag
from swath.report.page.usage import Usage
from swath.report.text import one_line

_SLICES = 400
_LEFT, _PLOT, _RIGHT, _LANE = 130, 800, 70, 44
_TICKS = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400, 604800)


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
    return canvas("Timeline", _LEFT + _PLOT + _RIGHT, bottom + 24, drawing)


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
