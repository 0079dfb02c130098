"""Draws each contender's time per task. Takes JSON: seconds by contender, by workload."""

import json
import sys

import matplotlib

matplotlib.use("agg")
from matplotlib import pyplot

workloads = json.load(sys.stdin)
sizes = [len(contenders) for contenders in workloads.values()]
figure, panels = pyplot.subplots(
    len(sizes),
    figsize=(7.5, 0.27 * sum(sizes) + 0.6 * len(sizes) + 0.4),
    height_ratios=sizes,
    sharex=True,
    squeeze=False,
    layout="constrained",
)
for (title, contenders), panel in zip(workloads.items(), panels.flat, strict=True):
    for row, name in enumerate(sorted(contenders, key=contenders.get)):
        milliseconds = 1000 * contenders[name]
        colour = "#0b6fb8" if name == "swath" else "#777777"
        panel.plot(milliseconds, name, "o", color=colour)
        label = f"{milliseconds:.3g}" if milliseconds < 1000 else f"{milliseconds:,.0f}"
        offset = {"xytext": (7, 0), "textcoords": "offset points"}
        panel.annotate(label, (milliseconds, row), va="center", color=colour, **offset)
    panel.set(xscale="log", ylim=(len(contenders) - 0.4, -0.6))
    panel.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    panel.margins(x=0.15)
    panel.grid(axis="x", color="#eeeeee")
    panel.xaxis.set_major_formatter("{x:g}")
    panel.spines[["top", "right"]].set_visible(False)
panel.set_xlabel("milliseconds per task (log scale; less is better)")
figure.savefig(sys.argv[1], dpi=110)
