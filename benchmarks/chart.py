"""The comparison as a picture."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_COLOURS = {
    "sagaflow": "#1f6feb",
    "Restate": "#3d444d",
    "DBOS": "#6e7781",
    "Celery chain": "#c4cad1",
}


def draw(comparisons: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(7, 1.25 * len(comparisons)), layout="constrained")
    axes = figure.subplots(len(comparisons), squeeze=False)[:, 0]
    for plot, case in zip(axes, comparisons, strict=True):
        names, figures = zip(*case["systems"].items(), strict=True)
        medians = [each["median"] for each in figures]
        ranges = [[abs(each[end] - each["median"]) for each in figures] for end in ("min", "max")]
        bars = plot.barh(names, medians, xerr=ranges, color=[_COLOURS[name] for name in names])
        plot.bar_label(bars, [f"{median:g}" for median in medians], padding=4)
        better = "lower" if case["unit"] == "ms" else "higher"
        plot.set_title(f"{case['title']} ({case['unit']}, {better} is better)", loc="left", size=10)
        plot.invert_yaxis()
        plot.margins(x=0.12)
        plot.set_xticks([])
        plot.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
